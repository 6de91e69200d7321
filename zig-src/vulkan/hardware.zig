//! What a physical device reports of itself, cut down to what the backend decides by.

const std = @import("std");
const Error = @import("../system/failure.zig").Error;
const Description = @import("../backend.zig").Description;
const Dtype = @import("../graph/table.zig").Dtype;
const Limits = @import("settings.zig").Limits;
const vk = @import("vk.zig");
const loader = @import("instance.zig");
const allocator = @import("../system/heap.zig").allocator;

/// What kernels are chosen by. The defaults are the least that Vulkan 1.2 promises.
pub const Traits = struct {
    /// Threads of a workgroup: a power of two.
    threads: u32 = 128,
    shared_bytes: u32 = 16384,
    /// Workgroups of one dispatch.
    groups: u32 = 65535,
    /// The size of subgroups that can be required to be full and can shuffle and vote; otherwise 1.
    subgroup: u32 = 1,
    /// The driver must be told that size, since it has others.
    subgroup_varies: bool = false,
    /// The side of the cooperative matrices of each 16-bit float, or 0.
    f16_matrix: u32 = 0,
    bf16_matrix: u32 = 0,
    keeps_nan: bool = false,
    keeps_subnormals: bool = false,
    /// Multiprocessors: about how many workgroups advance at once.
    units: u32 = 4,
    /// A thread can have 255 registers, as on every device that counts its multiprocessors NVIDIA's way.
    many_registers: bool = false,
    software: bool = false,
    /// Older lavapipe ends a thread's loops, without a word, once they have taken 65,535 turns in all.
    limits_loops: bool = false,

    pub fn matrixSide(traits: *const Traits, dtype: Dtype) u32 {
        return if (dtype == .f16) traits.f16_matrix else if (dtype == .bf16) traits.bf16_matrix else 0;
    }

    /// Operations in one submit: a small fraction of a second, as some drivers reset the device after two.
    pub fn submitCost(traits: *const Traits) u64 {
        return @as(u64, traits.units) * 4_000_000_000;
    }
};

pub const Hardware = struct {
    handle: vk.PhysicalDevice,
    properties: vk.PhysicalDeviceProperties = .{},
    memory: vk.PhysicalDeviceMemoryProperties = .{},
    traits: Traits = .{},
    queue_family: u32 = 0,
    timestamp_bits: u32 = 0,
    largest_allocation: u64 = 1 << 30,
    parameter_alignment: u32 = 256,
    /// Memory that says it is coherent is treated so.
    trusts_coherence: bool = false,
    is_portability_subset: bool = false,
    /// Why the device cannot be used.
    lacks: ?[]const u8 = null,
    feature_names: [3][]const u8 = undefined,

    pub fn query(instance: *const loader.Instance, handle: vk.PhysicalDevice, limits: Limits) Error!Hardware {
        const commands = &instance.commands;
        var hardware: Hardware = .{ .handle = handle };
        commands.GetPhysicalDeviceProperties(handle, &hardware.properties);
        commands.GetPhysicalDeviceMemoryProperties(handle, &hardware.memory);
        if (hardware.properties.apiVersion < vk.API_VERSION_1_2) return hardware.lacking("Vulkan 1.2");

        var core: vk.PhysicalDeviceVulkan12Features = .{};
        var features: vk.PhysicalDeviceFeatures2 = .{ .pNext = &core };
        commands.GetPhysicalDeviceFeatures2(handle, &features);
        if (core.bufferDeviceAddress == 0) return hardware.lacking("buffer device addresses");
        if (core.timelineSemaphore == 0) return hardware.lacking("timeline semaphores");

        const families = try loader.enumerate(
            vk.QueueFamilyProperties,
            .{},
            commands.GetPhysicalDeviceQueueFamilyProperties,
            .{handle},
        );
        defer allocator.free(families);
        hardware.queue_family = for (families, 0..) |family, index| {
            if (family.queueFlags & vk.QUEUE_COMPUTE_BIT != 0) break @intCast(index);
        } else return hardware.lacking("a compute queue");

        const extensions = try loader.Extensions.list(commands.EnumerateDeviceExtensionProperties, .{ handle, null });
        defer extensions.deinit();
        hardware.is_portability_subset = extensions.has("VK_KHR_portability_subset");
        hardware.traits.software = hardware.kind() == .software;
        hardware.traits.limits_loops = hardware.traits.software and hardware.properties.driverVersion >> 22 < 26;
        if (limits == .minimum) return hardware;

        hardware.timestamp_bits = families[hardware.queue_family].timestampValidBits;
        hardware.trusts_coherence = true;
        hardware.queryLimits(commands, extensions);
        const wants_matrices = hardware.traits.subgroup > 1 and (!hardware.traits.software or limits == .maximum);
        if (wants_matrices and extensions.has("VK_KHR_cooperative_matrix")) {
            try hardware.queryMatrices(commands, extensions, core);
        }
        return hardware;
    }

    fn lacking(hardware: Hardware, what: []const u8) Hardware {
        var unusable = hardware;
        unusable.lacks = what;
        return unusable;
    }

    fn queryLimits(hardware: *Hardware, commands: *const vk.InstanceCommands, extensions: loader.Extensions) void {
        var v11: vk.PhysicalDeviceVulkan11Properties = .{};
        var v12: vk.PhysicalDeviceVulkan12Properties = .{ .pNext = &v11 };
        var properties: vk.PhysicalDeviceProperties2 = .{ .pNext = &v12 };
        var buffers: vk.PhysicalDeviceMaintenance4Properties = .{ .maxBufferSize = std.math.maxInt(u64) };
        var sizes: vk.PhysicalDeviceSubgroupSizeControlProperties = .{};
        var control: vk.PhysicalDeviceSubgroupSizeControlFeatures = .{};
        var nvidia: vk.PhysicalDeviceShaderSMBuiltinsPropertiesNV = .{};
        var amd: vk.PhysicalDeviceShaderCorePropertiesAMD = .{};
        if (hardware.properties.apiVersion >= vk.API_VERSION_1_3) loader.chain(&properties, &buffers);
        if (extensions.has("VK_NV_shader_sm_builtins")) loader.chain(&properties, &nvidia);
        if (extensions.has("VK_AMD_shader_core_properties")) loader.chain(&properties, &amd);
        if (extensions.has("VK_EXT_subgroup_size_control")) {
            loader.chain(&properties, &sizes);
            var features: vk.PhysicalDeviceFeatures2 = .{ .pNext = &control };
            commands.GetPhysicalDeviceFeatures2(hardware.handle, &features);
        }
        commands.GetPhysicalDeviceProperties2(hardware.handle, &properties);

        const limits = &hardware.properties.limits;
        const traits = &hardware.traits;
        // A GPU's driver may grant more than it promises (NVIDIA's promises 4 GiB), and otherwise refuses cleanly.
        hardware.largest_allocation = if (traits.software)
            @min(v11.maxMemoryAllocationSize, buffers.maxBufferSize)
        else
            buffers.maxBufferSize;
        hardware.parameter_alignment = @intCast(@max(64, limits.minUniformBufferOffsetAlignment));
        traits.threads = std.math.floorPowerOfTwo(
            u32,
            @min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0], 1024),
        );
        traits.shared_bytes = limits.maxComputeSharedMemorySize;
        traits.groups = limits.maxComputeWorkGroupCount[0];
        traits.keeps_nan = v12.shaderSignedZeroInfNanPreserveFloat32 != 0;
        traits.keeps_subnormals = v12.shaderDenormPreserveFloat32 != 0 and
            v12.denormBehaviorIndependence != vk.SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
        traits.many_registers = nvidia.shaderSMCount > 0;
        const reported = @max(
            nvidia.shaderSMCount,
            amd.shaderEngineCount * amd.shaderArraysPerEngineCount * amd.computeUnitsPerShaderArray,
        );
        traits.units = if (reported > 0) reported else switch (hardware.kind()) {
            .discrete => 32,
            .integrated => 8,
            .software, .cpu => 4,
        };

        const operations = vk.SUBGROUP_FEATURE_SHUFFLE_BIT | vk.SUBGROUP_FEATURE_VOTE_BIT;
        const capable = v11.subgroupSupportedStages & vk.SHADER_STAGE_COMPUTE_BIT != 0 and
            v11.subgroupSupportedOperations & operations == operations;
        if (!capable or control.computeFullSubgroups == 0 or control.subgroupSizeControl == 0) return;
        traits.subgroup = v11.subgroupSize;
        if (sizes.minSubgroupSize < sizes.maxSubgroupSize and sizes.requiredSubgroupSizeStages & vk.SHADER_STAGE_COMPUTE_BIT != 0) {
            traits.subgroup = std.math.clamp(32, sizes.minSubgroupSize, sizes.maxSubgroupSize);
            traits.subgroup_varies = true;
            traits.threads = @min(
                traits.threads,
                std.math.floorPowerOfTwo(u64, @as(u64, sizes.maxComputeWorkgroupSubgroups) * traits.subgroup),
            );
        }
    }

    fn queryMatrices(
        hardware: *Hardware,
        commands: *const vk.InstanceCommands,
        extensions: loader.Extensions,
        core: vk.PhysicalDeviceVulkan12Features,
    ) Error!void {
        var matrices: vk.PhysicalDeviceCooperativeMatrixFeaturesKHR = .{};
        var bf16: vk.PhysicalDeviceShaderBfloat16FeaturesKHR = .{};
        var features: vk.PhysicalDeviceFeatures2 = .{ .pNext = &matrices };
        if (extensions.has("VK_KHR_shader_bfloat16")) loader.chain(&features, &bf16);
        commands.GetPhysicalDeviceFeatures2(hardware.handle, &features);
        if (matrices.cooperativeMatrix == 0 or core.vulkanMemoryModel == 0 or core.vulkanMemoryModelDeviceScope == 0) return;

        const list = commands.GetPhysicalDeviceCooperativeMatrixPropertiesKHR orelse return;
        const shapes = try loader.enumerate(vk.CooperativeMatrixPropertiesKHR, .{}, list, .{hardware.handle});
        defer allocator.free(shapes);
        const traits = &hardware.traits;
        for (shapes) |shape| {
            const side = shape.MSize;
            const square = (side == 8 or side == 16) and shape.NSize == side and shape.KSize == side;
            const sums_in_f32 = shape.CType == vk.COMPONENT_TYPE_FLOAT32_KHR and shape.ResultType == shape.CType;
            if (!square or !sums_in_f32 or shape.AType != shape.BType or shape.scope != vk.SCOPE_SUBGROUP_KHR) continue;
            if (shape.AType == vk.COMPONENT_TYPE_FLOAT16_KHR and core.shaderFloat16 != 0) {
                traits.f16_matrix = @max(traits.f16_matrix, side);
            }
            if (shape.AType == vk.COMPONENT_TYPE_BFLOAT16_KHR and bf16.shaderBFloat16CooperativeMatrix != 0) {
                traits.bf16_matrix = @max(traits.bf16_matrix, side);
            }
        }
    }

    pub fn name(hardware: *const Hardware) []const u8 {
        return std.mem.sliceTo(&hardware.properties.deviceName, 0);
    }

    fn kind(hardware: *const Hardware) @FieldType(Description, "kind") {
        return switch (hardware.properties.deviceType) {
            vk.PHYSICAL_DEVICE_TYPE_DISCRETE_GPU => .discrete,
            vk.PHYSICAL_DEVICE_TYPE_CPU => .software,
            else => .integrated,
        };
    }

    /// The result points into `hardware`.
    pub fn describe(hardware: *Hardware) Description {
        var memory: u64 = 0;
        for (hardware.memory.memoryHeaps[0..hardware.memory.memoryHeapCount]) |heap| {
            if (heap.flags & vk.MEMORY_HEAP_DEVICE_LOCAL_BIT != 0) memory = @max(memory, heap.size);
        }
        var features: std.ArrayList([]const u8) = .initBuffer(&hardware.feature_names);
        if (hardware.traits.subgroup > 1) features.appendAssumeCapacity("subgroups");
        if (hardware.traits.f16_matrix > 0) features.appendAssumeCapacity("cooperative-matrix-f16");
        if (hardware.traits.bf16_matrix > 0) features.appendAssumeCapacity("cooperative-matrix-bf16");
        return .{ .name = hardware.name(), .kind = hardware.kind(), .memory = memory, .features = features.items };
    }
};
