//! A logical device, the one pipeline layout that every kernel shares, and the meaning of error codes.

const std = @import("std");
const failure = @import("../system/failure.zig");
const vk = @import("vk.zig");
const loader = @import("instance.zig");
const Hardware = @import("hardware.zig").Hardware;
const Error = failure.Error;

pub const Device = struct {
    hardware: *const Hardware,
    handle: vk.Device,
    commands: vk.DeviceCommands,
    /// One dynamic uniform buffer: the parameters of a dispatch.
    set_layout: vk.DescriptorSetLayout = .null,
    pipeline_layout: vk.PipelineLayout = .null,
    /// Pieces of memory from the driver, of which it may allow as few as 4,096.
    allocations: std.atomic.Value(u32) = .init(0),
    lost: std.atomic.Value(bool) = .init(false),

    pub fn init(instance: *const loader.Instance, hardware: *const Hardware) Error!Device {
        const handle = try open(instance, hardware);
        var device: Device = .{
            .hardware = hardware,
            .handle = handle,
            .commands = try loader.load(vk.DeviceCommands, instance.commands.GetDeviceProcAddr, handle),
        };
        errdefer device.deinit();
        device.set_layout = try device.create("DescriptorSetLayout", .{ .bindingCount = 1, .pBindings = &.{
            .descriptorType = vk.DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC,
            .descriptorCount = 1,
            .stageFlags = vk.SHADER_STAGE_COMPUTE_BIT,
        } });
        device.pipeline_layout = try device.create("PipelineLayout", .{
            .setLayoutCount = 1,
            .pSetLayouts = &device.set_layout,
            .pushConstantRangeCount = 1,
            .pPushConstantRanges = &.{ .stageFlags = vk.SHADER_STAGE_COMPUTE_BIT, .size = 4 },
        });
        return device;
    }

    pub fn deinit(device: *Device) void {
        device.commands.DestroyPipelineLayout(device.handle, device.pipeline_layout, null);
        device.commands.DestroyDescriptorSetLayout(device.handle, device.set_layout, null);
        device.commands.DestroyDevice(device.handle, null);
    }

    /// Creates an object of the type `name`. A driver that fails may write anything for the handle, so that stays here.
    pub fn create(
        device: *Device,
        comptime name: []const u8,
        info: @field(vk, name ++ "CreateInfo"),
    ) Error!@field(vk, name) {
        var handle: @field(vk, name) = .null;
        try device.check(@field(device.commands, "Create" ++ name)(device.handle, &info, null, &handle));
        return handle;
    }

    pub fn check(device: *Device, result: vk.Result) Error!void {
        const name = device.hardware.name();
        return switch (result) {
            vk.SUCCESS => {},
            vk.ERROR_DEVICE_LOST => device.lose(),
            vk.ERROR_OUT_OF_HOST_MEMORY => error.OutOfMemory,
            vk.ERROR_OUT_OF_DEVICE_MEMORY, vk.ERROR_TOO_MANY_OBJECTS, vk.ERROR_MEMORY_MAP_FAILED => {
                return failure.fail(error.OutOfMemory, "{s} is out of memory", .{name});
            },
            else => failure.fail(
                error.DeviceLost,
                "the Vulkan driver of {s} failed with VkResult {d}",
                .{ name, result },
            ),
        };
    }

    /// From here on every call fails, except those that free something.
    pub fn lose(device: *Device) Error {
        device.lost.store(true, .monotonic);
        return failure.fail(error.DeviceLost, "the Vulkan device {s} was lost, and its tensors with it. " ++
            "The CPU still works; restart the process to use the device again", .{device.hardware.name()});
    }

    pub fn checkAlive(device: *Device) Error!void {
        if (device.lost.load(.monotonic)) return device.lose();
    }
};

fn open(instance: *const loader.Instance, hardware: *const Hardware) Error!vk.Device {
    const traits = &hardware.traits;
    var core: vk.PhysicalDeviceVulkan12Features = .{ .bufferDeviceAddress = 1, .timelineSemaphore = 1 };
    var subgroups: vk.PhysicalDeviceSubgroupSizeControlFeatures = .{
        .subgroupSizeControl = 1,
        .computeFullSubgroups = 1,
    };
    var matrices: vk.PhysicalDeviceCooperativeMatrixFeaturesKHR = .{ .cooperativeMatrix = 1 };
    var bf16: vk.PhysicalDeviceShaderBfloat16FeaturesKHR = .{
        .shaderBFloat16Type = 1,
        .shaderBFloat16CooperativeMatrix = 1,
    };
    var dots: vk.PhysicalDeviceShaderIntegerDotProductFeatures = .{ .shaderIntegerDotProduct = 1 };
    var names: [5][*:0]const u8 = undefined;
    var extensions: std.ArrayList([*:0]const u8) = .initBuffer(&names);
    if (hardware.is_portability_subset) extensions.appendAssumeCapacity("VK_KHR_portability_subset");
    if (traits.subgroup > 1) {
        extensions.appendAssumeCapacity("VK_EXT_subgroup_size_control");
        loader.chain(&core, &subgroups);
    }
    if (traits.f16_matrix > 0 or traits.bf16_matrix > 0) {
        extensions.appendAssumeCapacity("VK_KHR_cooperative_matrix");
        loader.chain(&core, &matrices);
        core.vulkanMemoryModel = 1;
        core.vulkanMemoryModelDeviceScope = 1;
        core.shaderFloat16 = 1;
    }
    if (traits.bf16_matrix > 0) {
        extensions.appendAssumeCapacity("VK_KHR_shader_bfloat16");
        loader.chain(&core, &bf16);
    }
    if (traits.dot_products) {
        extensions.appendAssumeCapacity("VK_KHR_shader_integer_dot_product");
        loader.chain(&core, &dots);
    }
    var handle: vk.Device = .null;
    const result = instance.commands.CreateDevice(hardware.handle, &.{
        .pNext = &core,
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = &.{
            .queueFamilyIndex = hardware.queue_family,
            .queueCount = 1,
            .pQueuePriorities = &@as(f32, 1),
        },
        .enabledExtensionCount = @intCast(extensions.items.len),
        .ppEnabledExtensionNames = &names,
    }, null, &handle);
    if (result == vk.SUCCESS) return handle;
    return failure.fail(
        error.NoDevice,
        "the Vulkan driver would not open {s} (VkResult {d})",
        .{ hardware.name(), result },
    );
}
