//! What a physical device reports of itself, cut down to what the backend decides by.

const std = @import("std");
const Error = @import("../system/failure.zig").Error;
const Description = @import("../backend.zig").Description;
const Driver = @import("driver.zig").Driver;
const Limits = @import("settings.zig").Limits;
const Traits = @import("traits.zig").Traits;
const vk = @import("vk.zig");
const loader = @import("instance.zig");
const allocator = @import("../system/heap.zig").allocator;

const apple_vendor = 0x106b;
const nvidia_vendor = 0x10de;

pub const Hardware = struct {
    handle: vk.PhysicalDevice,
    properties: vk.PhysicalDeviceProperties = .{},
    memory: vk.PhysicalDeviceMemoryProperties = .{},
    driver: Driver = .{},
    traits: Traits = .{},
    queue_family: u32 = 0,
    timestamp_bits: u32 = 0,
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
        hardware.queue_family = chooseFamily(families, hardware.properties.vendorID) orelse
            return hardware.lacking("a compute queue");

        const extensions = try loader.Extensions.list(commands.EnumerateDeviceExtensionProperties, .{ handle, null });
        defer extensions.deinit();
        hardware.is_portability_subset = extensions.has("VK_KHR_portability_subset");
        const has_dot_product = hardware.properties.apiVersion >= vk.API_VERSION_1_3 or
            extensions.has("VK_KHR_shader_integer_dot_product");
        hardware.driver = .query(commands, handle, has_dot_product);
        hardware.traits.becomes_metal = hardware.driver.id == vk.DRIVER_ID_MOLTENVK;
        hardware.traits.software = hardware.kind() == .software;
        hardware.traits.limits_loops = hardware.properties.vendorID == vk.VENDOR_ID_MESA and
            hardware.properties.driverVersion >> 22 < 26;
        if (limits == .minimum) return hardware;

        hardware.timestamp_bits = families[hardware.queue_family].timestampValidBits;
        hardware.trusts_coherence = true;
        hardware.queryLimits(commands, extensions);
        hardware.traits.dot_products = extensions.has("VK_KHR_shader_integer_dot_product") and
            (hardware.driver.has_mixed_dot_product or hardware.traits.software);
        // Lavapipe lists its matrices for subgroups of 16 too, but then its compiler crashes on any product of them.
        const subgroup = hardware.traits.subgroup;
        const wants_matrices = if (hardware.traits.software) limits == .maximum and subgroup == 8 else subgroup > 1;
        if (wants_matrices and extensions.has("VK_KHR_cooperative_matrix") and !hardware.driver.feignsMatrices()) {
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
        var buffers: vk.PhysicalDeviceMaintenance4Properties = .{};
        var sizes: vk.PhysicalDeviceSubgroupSizeControlProperties = .{};
        var control: vk.PhysicalDeviceSubgroupSizeControlFeatures = .{};
        var nvidia: vk.PhysicalDeviceShaderSMBuiltinsPropertiesNV = .{};
        var amd: vk.PhysicalDeviceShaderCorePropertiesAMD = .{};
        if (hardware.properties.apiVersion >= vk.API_VERSION_1_3 or extensions.has("VK_KHR_maintenance4")) {
            loader.chain(&properties, &buffers);
        }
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
        const is_nvidia = hardware.properties.vendorID == nvidia_vendor;
        const largest_buffer = if (buffers.maxBufferSize > 0) buffers.maxBufferSize else v11.maxMemoryAllocationSize;
        // NVIDIA's driver promises 4 GiB, but grants more or refuses cleanly.
        traits.largest_allocation = if (is_nvidia)
            largest_buffer
        else
            @min(largest_buffer, v11.maxMemoryAllocationSize);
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
        // NVIDIA's GPUs keep them, though not every driver says so.
        traits.keeps_f16_subnormals = is_nvidia or v12.shaderDenormPreserveFloat16 != 0;
        traits.rounds_to_f16 = is_nvidia;
        traits.division = if (traits.software) .exact else if (is_nvidia) .fused else .unfused;
        traits.many_registers = nvidia.shaderSMCount > 0;
        // Only NVIDIA's chips for data centres have so many. The matrices of its others are two to four times as fast
        // as their f32 arithmetic, and not ten.
        traits.splits_f32 = nvidia.shaderWarpsPerSM >= 64;
        // Not every driver has a barrier for the whole device, or quick atomics in the memory of parameters.
        traits.counts_workgroups = is_nvidia or traits.software;
        traits.sees_own_stores = (is_nvidia or traits.software) and traits.threads >= 512;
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
        if (capable and control.computeFullSubgroups != 0 and control.subgroupSizeControl != 0) {
            hardware.chooseSubgroup(v11.subgroupSize, sizes);
        }
    }

    fn chooseSubgroup(hardware: *Hardware, usual: u32, sizes: vk.PhysicalDeviceSubgroupSizeControlProperties) void {
        const traits = &hardware.traits;
        // Apple's subgroups are always of the usual size, whatever range MoltenVK reports.
        if (sizes.minSubgroupSize >= sizes.maxSubgroupSize or hardware.properties.vendorID == apple_vendor) {
            traits.subgroup = usual;
            return;
        }
        // Left to choose, as on Intel's and AMD's GPUs in a Mac, the compiler does not keep to the usual size.
        if (sizes.requiredSubgroupSizeStages & vk.SHADER_STAGE_COMPUTE_BIT == 0) return;
        const size = std.math.clamp(32, sizes.minSubgroupSize, sizes.maxSubgroupSize);
        const threads = sizes.maxComputeWorkgroupSubgroups *| size;
        if (threads < (Traits{}).threads) return;
        traits.subgroup = size;
        traits.subgroup_varies = true;
        traits.threads = @min(traits.threads, std.math.floorPowerOfTwo(u32, threads));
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
        const has_model = core.vulkanMemoryModel != 0 and core.vulkanMemoryModelDeviceScope != 0;
        // glslang declares the Float16 capability for bf16 arithmetic too.
        if (matrices.cooperativeMatrix == 0 or !has_model or core.shaderFloat16 == 0) return;
        const has_bf16 = bf16.shaderBFloat16Type != 0 and bf16.shaderBFloat16CooperativeMatrix != 0;

        const list = commands.GetPhysicalDeviceCooperativeMatrixPropertiesKHR orelse return;
        const shapes = try loader.enumerate(vk.CooperativeMatrixPropertiesKHR, .{}, list, .{hardware.handle});
        defer allocator.free(shapes);
        const traits = &hardware.traits;
        for (shapes) |shape| {
            const side = shape.MSize;
            const square = (side == 8 or side == 16) and shape.NSize == side and shape.KSize == side;
            const sums_in_f32 = shape.CType == vk.COMPONENT_TYPE_FLOAT32_KHR and shape.ResultType == shape.CType;
            if (!square or !sums_in_f32 or shape.AType != shape.BType or shape.scope != vk.SCOPE_SUBGROUP_KHR) continue;
            if (shape.AType == vk.COMPONENT_TYPE_FLOAT16_KHR) traits.f16_matrix = @max(traits.f16_matrix, side);
            if (shape.AType == vk.COMPONENT_TYPE_BFLOAT16_KHR and has_bf16) {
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

    /// Its own heap may be a small part of the host's memory, and the rest serves it as well.
    pub fn sharesMemory(hardware: *const Hardware) bool {
        return hardware.properties.deviceType == vk.PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
    }

    /// The result points into `hardware`.
    pub fn describe(hardware: *Hardware) Description {
        var memory: u64 = 0;
        for (hardware.memory.memoryHeaps[0..hardware.memory.memoryHeapCount]) |heap| {
            if (heap.flags & vk.MEMORY_HEAP_DEVICE_LOCAL_BIT != 0 or hardware.sharesMemory()) {
                memory = @max(memory, heap.size);
            }
        }
        var features: std.ArrayList([]const u8) = .initBuffer(&hardware.feature_names);
        if (hardware.traits.subgroup > 1) features.appendAssumeCapacity("subgroups");
        if (hardware.traits.f16_matrix > 0) features.appendAssumeCapacity("cooperative-matrix-f16");
        if (hardware.traits.bf16_matrix > 0) features.appendAssumeCapacity("cooperative-matrix-bf16");
        return .{
            .name = hardware.name(),
            .kind = hardware.kind(),
            .memory = memory,
            .features = features.items,
            .conformant = hardware.driver.is_conformant,
        };
    }
};

/// The first that computes. On NVIDIA's GPUs barriers and submits are quicker in one that cannot draw.
fn chooseFamily(families: []const vk.QueueFamilyProperties, vendor: u32) ?u32 {
    for ([_]u32{ if (vendor == nvidia_vendor) vk.QUEUE_GRAPHICS_BIT else 0, 0 }) |unwanted| {
        for (families, 0..) |family, index| {
            const computes = family.queueFlags & vk.QUEUE_COMPUTE_BIT != 0;
            if (computes and family.queueFlags & unwanted == 0) return @intCast(index);
        }
    }
    return null;
}

test "a family that cannot draw is preferred only on NVIDIA's GPUs" {
    const compute = vk.QUEUE_COMPUTE_BIT;
    const families = [_]vk.QueueFamilyProperties{
        .{},
        .{ .queueFlags = compute | vk.QUEUE_GRAPHICS_BIT },
        .{ .queueFlags = compute },
    };
    try std.testing.expectEqual(2, chooseFamily(&families, nvidia_vendor));
    try std.testing.expectEqual(1, chooseFamily(families[0..2], nvidia_vendor));
    try std.testing.expectEqual(1, chooseFamily(&families, vk.VENDOR_ID_MESA));
    try std.testing.expectEqual(null, chooseFamily(families[0..1], nvidia_vendor));
}

test "subgroups are used only when their size is certain" {
    const compute = vk.SHADER_STAGE_COMPUTE_BIT;
    // The vendor, the usual, least and largest sizes, the stages that can be held to one, subgroups in a workgroup,
    // and then the size and threads to expect.
    const devices = [_][8]u32{
        .{ nvidia_vendor, 32, 32, 32, compute, 32, 32, 1024 },
        .{ 0x1002, 64, 32, 64, compute, std.math.maxInt(u32), 32, 1024 },
        .{ 0x1002, 64, 32, 64, 0, 32, 1, 1024 },
        .{ 0x8086, 32, 8, 32, compute, 28, 32, 512 },
        .{ 0x8086, 32, 8, 32, compute, 2, 1, 1024 },
        .{ 0x8086, 32, 8, 32, 0, 128, 1, 1024 },
        .{ apple_vendor, 32, 4, 32, 0, 256, 32, 1024 },
        .{ 0x5143, 128, 64, 128, compute, 16, 64, 1024 },
    };
    for (devices) |device| {
        const vendor, const usual, const least, const largest, const stages, const count, const size, const threads =
            device;
        var hardware: Hardware = .{
            .handle = .null,
            .properties = .{ .vendorID = vendor },
            .traits = .{ .threads = 1024 },
        };
        hardware.chooseSubgroup(usual, .{
            .minSubgroupSize = least,
            .maxSubgroupSize = largest,
            .maxComputeWorkgroupSubgroups = count,
            .requiredSubgroupSizeStages = stages,
        });
        try std.testing.expectEqual(
            [2]u32{ size, threads },
            [2]u32{ hardware.traits.subgroup, hardware.traits.threads },
        );
    }
}
