"""The cooperative matrices that a device has."""

from __future__ import annotations

from lanewise._backends.vulkan.driver.api import CData, api, check, instance
from lanewise._core.matrix_units import LaneAxis, MatrixInstruction, MatrixUnit

_QUERY = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
_SUBGROUP_SCOPE = 3
_TYPES = {0: "f16", 1: "f32", 3: "i8", 5: "i32", 7: "u8"}  # by `VkComponentTypeKHR`
_BYTES = ("i8", "u8")
_TOTALS = {("f16", "f16"): "f32", **{(a, b): "i32" for a in _BYTES for b in _BYTES}}
_LARGEST = 16  # rows or columns; larger fragments would pad the usual shapes


def _properties(handle: CData) -> CData:
    """The loader does not export an extension's functions, so it must be asked for this one."""
    vk = api()
    address = vk.lib.vkGetInstanceProcAddr(instance(), _QUERY.encode())
    query, count = vk.ffi.cast(f"PFN_{_QUERY}", address), vk.ffi.new("uint32_t *")
    check(_QUERY, query(handle, count, vk.ffi.NULL))
    found = vk.ffi.new("VkCooperativeMatrixPropertiesKHR[]", count[0])
    for item in found:
        item.sType = vk.VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR
    check(_QUERY, query(handle, count, found))
    return found


def matrix_unit(handle: CData, lanes: int) -> MatrixUnit | None:
    """The device's largest shape for f16, for subgroups of this size, with its forms for bytes.

    Vulkan does not say which lane holds what. Results pass through memory, so any spread will do.
    """
    forms: dict[tuple[int, int], list[MatrixInstruction]] = {}
    for item in _properties(handle):
        types = item.AType, item.BType, item.CType, item.ResultType
        a, b, start, total = (_TYPES.get(code, "") for code in types)
        m, n = item.MSize, item.NSize
        is_plain = item.scope == _SUBGROUP_SCOPE and not item.saturatingAccumulation
        divides = m % (lanes // 4) == 0 == n % 8 and max(m, n) <= _LARGEST
        if is_plain and divides and start == total == _TOTALS.get((a, b)):
            form = MatrixInstruction(f"{m}x{n}x{item.KSize}", a, b, m, LaneAxis(run=item.KSize))
            forms.setdefault((m, n), []).append(form)
    if not forms:
        return None
    m, n = max(forms, key=lambda shape: (any(x.a == "f16" for x in forms[shape]), shape))
    rows = LaneAxis(shift=2, places=lanes // 4, rounds=m * 4 // lanes)
    columns = LaneAxis(places=4, run=2, rounds=n // 8)
    by_depth = sorted(forms[m, n], key=lambda form: -form.depth.extent)
    return MatrixUnit("cooperative matrices", rows, columns, tuple(by_depth))
