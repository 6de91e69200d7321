//! Which driver serves a device, and where its word cannot be taken.

const vk = @import("vk.zig");
const loader = @import("instance.zig");

pub const Driver = struct {
    id: u32 = 0,
    /// It has passed Khronos's tests. Mesa's Dozen, which WSL installs, is one that has not.
    is_conformant: bool = false,
    /// It multiplies signed by unsigned bytes in one instruction, which AMD's GPUs do from RDNA 3 on.
    has_mixed_dot_product: bool = false,

    pub fn query(commands: *const vk.InstanceCommands, handle: vk.PhysicalDevice, has_dot_product: bool) Driver {
        var core: vk.PhysicalDeviceVulkan12Properties = .{};
        var dot_product: vk.PhysicalDeviceShaderIntegerDotProductProperties = .{};
        var properties: vk.PhysicalDeviceProperties2 = .{ .pNext = &core };
        if (has_dot_product) loader.chain(&properties, &dot_product);
        commands.GetPhysicalDeviceProperties2(handle, &properties);
        return .{
            .id = core.driverID,
            // Metal keeps MoltenVK from passing, but in nothing that kernels use.
            .is_conformant = core.conformanceVersion.major > 0 or core.driverID == vk.DRIVER_ID_MOLTENVK,
            .has_mixed_dot_product = dot_product.integerDotProduct4x8BitPackedMixedSignednessAccelerated != 0,
        };
    }

    /// AMD's own drivers list cooperative matrices on every GPU, though the units for them came with RDNA 3.
    pub fn feignsMatrices(driver: Driver) bool {
        const is_amds = driver.id == vk.DRIVER_ID_AMD_PROPRIETARY or driver.id == vk.DRIVER_ID_AMD_OPEN_SOURCE;
        return is_amds and !driver.has_mixed_dot_product;
    }

    /// MoltenVK compiles every shader of a cache as it loads it, and Metal has a cache of its own.
    pub fn gainsFromPipelineCache(driver: Driver) bool {
        return driver.id != vk.DRIVER_ID_MOLTENVK;
    }
};
