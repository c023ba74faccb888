// AMDGPU's intrinsics on the host, after the descriptions in AMD's ISA manuals for CDNA 3, RDNA 3
// and RDNA 4. Each thread of a block is a coroutine. At a cross-lane instruction it publishes its
// operand, and waits for the rest of its wave. Whatever the manuals leave undefined is a fault.
// If `together` is under the wave's size, each group of so many lanes runs with the rest inactive.
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <ucontext.h>

enum { MAX_THREADS = 1024, STACK_BYTES = 256 << 10, GARBAGE = 0x5BADF00D };
enum generation { CDNA, RDNA3, RDNA4 };
enum state { RUNNING, AT_WAVE, AT_BLOCK, DONE };

static struct thread {
    ucontext_t context;
    enum state state;
    void *site;
    uint32_t published, visible;
} threads[MAX_THREADS];
static char stacks[MAX_THREADS][STACK_BYTES];
static ucontext_t scheduler;

static enum generation generation;
static uint32_t lanes, together, count, self, grid[3], block[3], block_id[3];
static void (*kernel)(const uint64_t *);
static const uint64_t *arguments;
static const char *fault;

static void require(bool holds, const char *message) {
    if (!holds && !fault) fault = message;
}

static void pause_at(enum state state) {
    threads[self].state = state;
    swapcontext(&threads[self].context, &scheduler);
}

static void publish_at(void *site, uint32_t x) {
    threads[self].site = site;
    threads[self].published = x;
    pause_at(AT_WAVE);
}
#define publish(x) publish_at(__builtin_return_address(0), x)

static uint32_t lane(void) { return self % lanes; }

static bool is_active(uint32_t source) { return source / together == lane() / together; }

static uint32_t read_lane(uint32_t source) {
    uint32_t rank = self - lane() + source;
    require(source < lanes && rank < count, "a lane that does not exist was read");
    return fault || !is_active(source) ? GARBAGE : threads[rank].visible;
}

// Ids

#define AXIS(name, axis, below)                                                  \
    uint32_t amdgcn_workitem_id_##name(void) { return self / (below) % block[axis]; } \
    uint32_t amdgcn_workgroup_id_##name(void) { return block_id[axis]; }
AXIS(x, 0, 1)
AXIS(y, 1, block[0])
AXIS(z, 2, block[0] * block[1])

const uint32_t *amdgcn_implicitarg_ptr(void) { return grid; }

uint32_t amdgcn_mbcnt_lo(uint32_t mask, uint32_t base) {
    return base + __builtin_popcount(lane() < 32 ? mask & ((1u << lane()) - 1) : mask);
}

// Barriers

void amdgcn_s_barrier(void) { pause_at(AT_BLOCK); }
void amdgcn_wave_barrier(void) { publish(0); }  // stands for lockstep

// Cross-lane instructions

uint64_t amdgcn_ballot_i64(uint8_t predicate) {
    publish(predicate & 1);
    uint64_t bits = 0;
    for (uint32_t source = 0; source < lanes; source++)
        if (is_active(source)) bits |= (uint64_t)read_lane(source) << source;
    return bits;
}

uint32_t amdgcn_readfirstlane_i32(uint32_t x) {
    publish(x);
    return read_lane(lane() & -together);
}

uint32_t amdgcn_readlane_i32(uint32_t x, uint32_t source) {
    publish(source);
    require(read_lane(0) == source, "readlane needs a uniform lane");
    publish(x);
    return read_lane(source);
}

uint32_t amdgcn_ds_bpermute(uint32_t address, uint32_t x) {
    publish(x);
    if (generation == RDNA3) return read_lane((lane() & 32) + address / 4 % 32);
    return read_lane(address / 4 % lanes);
}

uint32_t amdgcn_ds_swizzle(uint32_t x, uint32_t pattern) {
    publish(x);
    require(pattern < 0x8000, "only ds_swizzle's bit-mask mode is modelled");
    uint32_t and = pattern & 31, or = pattern >> 5 & 31, xor = pattern >> 10 & 31;
    return read_lane((lane() & 32) + (((lane() & and) | or) ^ xor));
}

uint32_t amdgcn_permlane64_i32(uint32_t x) {
    publish(x);
    require(generation != CDNA && lanes == 64, "permlane64 is for RDNA at 64 lanes");
    return read_lane(lane() ^ 32);
}

uint32_t amdgcn_permlanex16_i32(uint32_t old, uint32_t x, uint32_t low, uint32_t high) {
    publish(x);
    require(generation != CDNA, "permlanex16 is for RDNA");
    uint64_t selectors = (uint64_t)high << 32 | low;
    return read_lane((lane() / 16 ^ 1) * 16 + (selectors >> lane() % 16 * 4 & 15));
}

// The lane that a DPP control reads, or -1 if it is out of range.
static int dpp_source(uint32_t control) {
    int own = lane(), column = own % 16, row = own - column, n = control & 15;
    if (control <= 0xFF) return own - own % 4 + (control >> own % 4 * 2 & 3);
    if (control >= 0x101 && control <= 0x10F) return column + n < 16 ? own + n : -1;
    if (control >= 0x111 && control <= 0x11F) return column >= n ? own - n : -1;
    if (control >= 0x121 && control <= 0x12F) return row + (column + 16 - n) % 16;
    if (control == 0x140) return row + 15 - column;
    if (control == 0x141) return own - own % 8 + 7 - own % 8;
    if (generation == CDNA && control == 0x130) return own < 63 ? own + 1 : -1;
    if (generation == CDNA && control == 0x138) return own - 1;
    if (generation != CDNA && control >= 0x160 && control <= 0x16F) return row + (column ^ n);
    require(false, "this generation has no such DPP control");
    return -1;
}

uint32_t amdgcn_update_dpp_i32(uint32_t old, uint32_t x, uint32_t control, uint32_t row_mask,
                               uint32_t bank_mask, uint8_t bound_ctrl) {
    publish(x);
    if (!(row_mask >> lane() / 16 & bank_mask >> lane() % 16 / 4 & 1)) return old;
    int source = dpp_source(control);
    return source >= 0 ? read_lane(source) : bound_ctrl & 1 ? 0 : old;
}

// Matrix cores, in their shapes of 16 by 16. Lane l has row l % 16 of A, and that column of B and D.

enum format { F16, BF16, F32, BYTES };
static const void *operands[MAX_THREADS][2];

static double half_value(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31) size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

static double held_by(uint32_t source, int side, uint32_t slot, enum format format, bool has_sign) {
    const void *data = operands[self - lane() + source][side];
    if (format == F16) return half_value(((const uint16_t *)data)[slot]);
    if (format == F32) return ((const float *)data)[slot];
    if (format == BYTES) return has_sign ? ((const int8_t *)data)[slot] : ((const uint8_t *)data)[slot];
    union { uint32_t bits; float number; } wide = {(uint32_t)((const uint16_t *)data)[slot] << 16};
    return wide.number;
}

// Element k of a row of A (side 0), or of a column of B (side 1).
static double element(int side, uint32_t line, uint32_t k, uint32_t depth, enum format format,
                      bool has_sign) {
    if (generation == RDNA3) {
        double x = held_by(line, side, k, format, has_sign);
        require(x == held_by(line + 16, side, k, format, has_sign), "the wave's halves must agree");
        return x;
    }
    if (generation == RDNA4 && format != BYTES)
        return held_by(line + k / 4 % 2 * 16, side, k / 8 * 4 + k % 4, format, has_sign);
    uint32_t each = depth / (lanes / 16);
    return held_by(line + k / each * 16, side, k % each, format, has_sign);
}

void amdgcn_matrix_product(const void *a, const void *b, void *total, enum format format,
                           uint32_t depth, uint32_t a_has_sign, uint32_t b_has_sign) {
    require(lanes == (generation == CDNA ? 64 : 32), "the product is for another size of wave");
    operands[self][0] = a, operands[self][1] = b;
    publish(0);
    for (uint32_t e = 0; e < 256 / lanes; e++) {
        uint32_t group = lane() / 16;
        uint32_t row = generation == RDNA3 ? 2 * e + group : 256 / lanes * group + e;
        double sum = 0;
        for (uint32_t k = 0; k < depth; k++)
            sum += element(0, row, k, depth, format, a_has_sign & 1) *
                   element(1, lane() % 16, k, depth, format, b_has_sign & 1);
        if (format == BYTES) ((uint32_t *)total)[e] += (int32_t)sum;
        else ((float *)total)[e] += sum;
    }
    publish(0);  // so that no lane's operands change while others read them
}

// Approximations. The hardware's are within 1 ulp of these, and flush subnormals as these do.

static float flushed(float x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }
float amdgcn_exp2_f32(float x) { return flushed(exp2(flushed(x))); }
float amdgcn_log_f32(float x) { return flushed(log2(flushed(x))); }
float amdgcn_rcp_f32(float x) { return flushed(1.0 / flushed(x)); }
float amdgcn_rsq_f32(float x) { return flushed(1 / sqrt(flushed(x))); }

// Scheduling

static void thread_main(void) {
    kernel(arguments);
    threads[self].state = DONE;
}

// Run one wave up to a block barrier or its end, so that waves are as far apart as they may be.
static void run_wave(uint32_t first, uint32_t end) {
    do {
        for (self = first; self < end; self++) swapcontext(&scheduler, &threads[self].context);
        for (struct thread *t = threads + first; t < threads + end; t++) {
            bool same_site = t->state != AT_WAVE || t->site == threads[first].site;
            require(same_site && t->state == threads[first].state, "the lanes of a wave diverged");
            t->visible = t->published;
        }
    } while (!fault && threads[first].state == AT_WAVE);
}

static void run_block(void) {
    for (uint32_t rank = 0; rank < count; rank++) {
        ucontext_t *context = &threads[rank].context;
        getcontext(context);
        context->uc_stack = (stack_t){.ss_sp = stacks[rank], .ss_size = STACK_BYTES};
        context->uc_link = &scheduler;
        makecontext(context, thread_main, 0);
    }
    do {
        for (uint32_t first = 0; first < count && !fault; first += together) {
            run_wave(first, first + together < count ? first + together : count);
            require(threads[first].state == threads[0].state, "a wave missed a block barrier");
        }
    } while (!fault && threads[0].state != DONE);
}

// Returns the first fault, or NULL. `sizes` has the grid's three, and then the block's.
const char *run(void (*entry)(const uint64_t *), const uint64_t *slots, const uint32_t *sizes,
                enum generation architecture, uint32_t wave_size, uint32_t group_size) {
    together = group_size;
    kernel = entry, arguments = slots, generation = architecture, lanes = wave_size, fault = NULL;
    for (int axis = 0; axis < 3; axis++) grid[axis] = sizes[axis], block[axis] = sizes[3 + axis];
    count = block[0] * block[1] * block[2];
    for (block_id[2] = 0; block_id[2] < grid[2]; block_id[2]++)
        for (block_id[1] = 0; block_id[1] < grid[1]; block_id[1]++)
            for (block_id[0] = 0; block_id[0] < grid[0] && !fault; block_id[0]++) run_block();
    return fault;
}
