"""What a physical device can do, and the target that describes it to the compiler."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from lanewise._backends.vulkan.driver.api import (
    VERSION,
    CData,
    api,
    call,
    extensions,
    fetch,
    fetch_all,
    instance,
)
from lanewise._backends.vulkan.driver.matrices import matrix_unit
from lanewise._backends.vulkan.targets import VULKAN, VulkanTarget, Workaround
from lanewise._core import targets
from lanewise._core.errors import DeviceError
from lanewise._core.matrix_units import MatrixUnit

_REQUIRED = (
    *("shaderInt64", "bufferDeviceAddress", "timelineSemaphore", "vulkanMemoryModel"),
    *("vulkanMemoryModelDeviceScope", "subgroupSizeControl", "computeFullSubgroups"),
)
_REQUIRED_GROUP_OPERATIONS = ("BASIC", "VOTE", "BALLOT", "SHUFFLE")
_OPTIONAL_GROUP_OPERATIONS: dict[str, set[targets.OptionalOperation]] = {
    "ARITHMETIC": {"reduce"},
    "SHUFFLE_RELATIVE": {"shuffle_up", "shuffle_down"},
}
_EXPLICIT_LAYOUT = "workgroupMemoryExplicitLayout"
_RECONVERGENCE = "shaderMaximalReconvergence"
_RECONVERGENCE_STRUCTURE_TYPE = 1000434000
# A device that offers this must be opened with it. What it may lack is for graphics, and events.
_PORTABILITY_SUBSET = "VK_KHR_portability_subset"

# The features that we turn on where they exist, by extension and structure.
_FEATURES: dict[tuple[str | None, str], tuple[str, ...]] = {
    (None, "Features2"): ("shaderInt16", "shaderInt64", "shaderFloat64"),
    (None, "Vulkan11Features"): ("storageBuffer16BitAccess",),
    (None, "Vulkan12Features"): (
        *("shaderInt8", "storageBuffer8BitAccess", "bufferDeviceAddress", "timelineSemaphore"),
        *("shaderBufferInt64Atomics", "shaderSharedInt64Atomics", "vulkanMemoryModel"),
        *("vulkanMemoryModelDeviceScope", "vulkanMemoryModelAvailabilityVisibilityChains"),
        "shaderFloat16",
    ),
    (None, "Vulkan13Features"): ("subgroupSizeControl", "computeFullSubgroups"),
    ("VK_EXT_shader_atomic_float", "ShaderAtomicFloatFeaturesEXT"): (
        "shaderBufferFloat32AtomicAdd",
        "shaderBufferFloat64AtomicAdd",
    ),
    ("VK_KHR_workgroup_memory_explicit_layout", "WorkgroupMemoryExplicitLayoutFeaturesKHR"): (
        _EXPLICIT_LAYOUT,
        f"{_EXPLICIT_LAYOUT}8BitAccess",
        f"{_EXPLICIT_LAYOUT}16BitAccess",
    ),
    ("VK_KHR_cooperative_matrix", "CooperativeMatrixFeaturesKHR"): ("cooperativeMatrix",),
    # The bindings are older than this extension, so a structure of the same layout stands in.
    ("VK_KHR_shader_maximal_reconvergence", "ShaderSubgroupUniformControlFlowFeaturesKHR"): (
        _RECONVERGENCE,
    ),
}
_STAND_IN_FIELDS = {_RECONVERGENCE: "shaderSubgroupUniformControlFlow"}
_TYPES_BEST_FIRST = ("DISCRETE_GPU", "INTEGRATED_GPU", "VIRTUAL_GPU", "OTHER", "CPU")
_USUAL_MULTIPROCESSORS = 16  # core Vulkan has no way to ask


def _basic_properties(handle: CData) -> CData:
    return fetch("vkGetPhysicalDeviceProperties", "VkPhysicalDeviceProperties", handle)


@cache
def physical_devices() -> Sequence[CData]:
    types = [getattr(api(), f"VK_PHYSICAL_DEVICE_TYPE_{name}") for name in _TYPES_BEST_FIRST]
    handles = fetch_all("vkEnumeratePhysicalDevices", "VkPhysicalDevice", instance())
    return sorted(handles, key=lambda handle: types.index(_basic_properties(handle).deviceType))


def _flags_of(structure: CData) -> CData:
    return getattr(structure, "features", structure)


class Hardware:
    def __init__(self, handle: CData) -> None:
        vk, self.handle = api(), handle
        self.properties = _basic_properties(handle)
        self.limits = self.properties.limits
        self.name: str = vk.ffi.string(self.properties.deviceName).decode(errors="replace")
        self.emulated: bool = self.properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU
        if self.properties.apiVersion < VERSION:
            raise DeviceError(f"{self.name} lacks Vulkan 1.3; update its driver")
        self._offered = extensions("vkEnumerateDeviceExtensionProperties", handle)
        self.v11, self.v12, self.v13 = (self._query(f"Vulkan1{n}Properties") for n in (1, 2, 3))
        self.memory = fetch(
            "vkGetPhysicalDeviceMemoryProperties", "VkPhysicalDeviceMemoryProperties", handle
        )
        wanted = *(name for name, _ in _FEATURES), _PORTABILITY_SUBSET
        self.extensions = [name for name in wanted if name in self._offered]
        chain = self._feature_chain(frozenset())
        call("vkGetPhysicalDeviceFeatures2", handle, chain[0][0])
        self.features = frozenset(
            name
            for structure, names in chain
            for name in names
            if getattr(_flags_of(structure), _STAND_IN_FIELDS.get(name, name))
        )

    def _query(self, name: str) -> CData:
        structure = getattr(api(), f"VkPhysicalDevice{name}")()
        root = api().VkPhysicalDeviceProperties2(pNext=structure)
        call("vkGetPhysicalDeviceProperties2", self.handle, root)
        return structure

    def _feature_chain(self, on: frozenset[str]) -> list[tuple[CData, tuple[str, ...]]]:
        """The linked feature structures, head first, each with the names that it holds."""
        chain: list[tuple[CData, tuple[str, ...]]] = []
        for (extension, title), names in _FEATURES.items():
            if extension is None or extension in self.extensions:
                structure = getattr(api(), f"VkPhysicalDevice{title}")()
                if _RECONVERGENCE in names:
                    structure.sType = _RECONVERGENCE_STRUCTURE_TYPE
                for name in on.intersection(names):
                    setattr(_flags_of(structure), _STAND_IN_FIELDS.get(name, name), 1)
                if chain:
                    chain[-1][0].pNext = api().ffi.addressof(structure)
                chain.append((structure, names))
        return chain

    def open(self) -> tuple[CData, int]:
        """A logical device with one queue, and that queue's family."""
        vk, chain = api(), self._feature_chain(self.features)
        families = fetch_all(
            "vkGetPhysicalDeviceQueueFamilyProperties", "VkQueueFamilyProperties", self.handle
        )
        usable = [i for i, x in enumerate(families) if x.queueFlags & vk.VK_QUEUE_COMPUTE_BIT]
        if not usable:
            raise DeviceError(f"{self.name} has no compute queue")
        queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=usable[0], pQueuePriorities=[1.0])
        info = vk.VkDeviceCreateInfo(
            pNext=chain[0][0], pQueueCreateInfos=[queue], ppEnabledExtensionNames=self.extensions
        )
        return fetch("vkCreateDevice", "VkDevice", self.handle, info, None), usable[0]

    def multiprocessors(self) -> int:
        if "VK_NV_shader_sm_builtins" in self._offered:
            return int(self._query("ShaderSMBuiltinsPropertiesNV").shaderSMCount)
        if "VK_AMD_shader_core_properties2" in self._offered:
            return int(self._query("ShaderCoreProperties2AMD").activeComputeUnitCount)
        return (os.cpu_count() or 1) if self.emulated else _USUAL_MULTIPROCESSORS

    @property
    def has_one_subgroup_size(self) -> bool:
        return bool(self.v13.minSubgroupSize == self.v13.maxSubgroupSize)

    def _has_group_operations(self, name: str) -> bool:
        bit = getattr(api(), f"VK_SUBGROUP_FEATURE_{name}_BIT")
        return bool(self.v11.subgroupSupportedOperations & bit)

    def _missing(self) -> list[str]:
        missing = [name for name in _REQUIRED if name not in self.features]
        missing += [
            f"VK_SUBGROUP_FEATURE_{name}_BIT"
            for name in _REQUIRED_GROUP_OPERATIONS
            if not self._has_group_operations(name)
        ]
        can_set_size = self.v13.requiredSubgroupSizeStages & api().VK_SHADER_STAGE_COMPUTE_BIT
        if not (can_set_size or self.has_one_subgroup_size):
            missing.append("requiredSubgroupSizeStages")
        return missing

    def _float_controls(self) -> set[str]:
        """The float modes that can all be on together.

        A driver may tie widths to each other. If it ties f16 to f64 and keeps only f64's
        subnormals, then neither counts as keeping them.
        """
        vk, found = api(), set()
        free = vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL
        ties: dict[int, Sequence[Sequence[int]]] = {
            free: [(16,), (32,), (64,)],
            vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY: [(32,), (16, 64)],
            vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE: [(16, 32, 64)],
        }
        for mode, independence in (
            ("SignedZeroInfNanPreserve", free),
            ("RoundingModeRTE", self.v12.roundingModeIndependence),
            ("DenormPreserve", self.v12.denormBehaviorIndependence),
        ):
            for widths in ties[independence]:
                names = [f"shader{mode}Float{bits}" for bits in widths]
                if widths != (16,) and all(getattr(self.v12, name) for name in names):
                    found.update(names)
        return found

    def matrix_unit(self, lanes: int) -> MatrixUnit | None:
        if not {"cooperativeMatrix", "shaderFloat16"} <= self.features:
            return None
        stages = self._query("CooperativeMatrixPropertiesKHR").cooperativeMatrixSupportedStages
        is_usable = stages & api().VK_SHADER_STAGE_COMPUTE_BIT
        return matrix_unit(self.handle, lanes) if is_usable else None

    def target(self) -> VulkanTarget:
        """This device as the compiler sees it, or an error that names what kernels would lack."""
        if missing := self._missing():
            raise DeviceError(f"{self.name} lacks the Vulkan features {', '.join(missing)}")
        low, high = self.v13.minSubgroupSize, self.v13.maxSubgroupSize
        sizes = tuple(size for size in VULKAN.subgroup_sizes if low <= size <= high)
        if not sizes:
            raise DeviceError(
                f"{self.name} has subgroups of {low} to {high}; 4 to 64 are supported"
            )
        operations: set[targets.OptionalOperation] = {
            "shuffle_xor",
            "vote_all",
            "vote_any",
            "landmark",
        }
        for name, optional in _OPTIONAL_GROUP_OPERATIONS.items():
            operations |= optional if self._has_group_operations(name) else set()
        features = self._float_controls() | self.features
        if not {f"{_EXPLICIT_LAYOUT}{bits}BitAccess" for bits in (8, 16)} <= features:
            features.discard(_EXPLICIT_LAYOUT)
        workarounds = set()
        if self.v12.driverID == api().VK_DRIVER_ID_MESA_LLVMPIPE:
            # It loads from a uniform address even in a branch that no lane takes.
            workarounds.add(Workaround.HIDE_UNIFORM_ADDRESSES)
            # It treats them as the block's, which all must reach. Its lanes are in step anyway.
            workarounds.add(Workaround.NO_SUBGROUP_BARRIERS)
            if high > 8:  # it splits some 64-bit masks, and overruns its stack in joining them
                workarounds.add(Workaround.HIDE_WIDE_CONSTANTS)
        threads = min(self.limits.maxComputeWorkGroupInvocations, targets.MAX_BLOCK_THREADS)
        lanes = min(sizes, key=lambda size: abs(size - VULKAN.subgroup_size))
        return replace(
            VULKAN,
            subgroup_size=lanes,
            # An emulator has no tensor cores, and takes long to compile its stand-in for them.
            matrices=None if self.emulated else self.matrix_unit(lanes),
            subgroup_sizes=sizes,
            max_shared_bytes=self.limits.maxComputeSharedMemorySize,
            max_block=(threads,) * 3,
            operations=frozenset(operations),
            features=frozenset(features),
            workarounds=frozenset(workarounds),
        )
