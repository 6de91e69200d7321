//! One allocation from the driver, with a buffer over all of it.

const std = @import("std");
const failure = @import("../system/failure.zig");
const vk = @import("vk.zig");
const Device = @import("device.zig").Device;
const Error = failure.Error;

/// The bytes that a dispatch may see from the start of its parameters.
pub const parameter_range = 8192;

/// The largest `nonCoherentAtomSize` and `minUniformBufferOffsetAlignment` that Vulkan allows.
pub const host_alignment = 256;

pub const Use = enum {
    tensors,
    /// Written by the host and read in place by kernels.
    parameters,
    staging,

    fn bufferUsage(use: Use) u32 {
        const transfer = vk.BUFFER_USAGE_TRANSFER_SRC_BIT | vk.BUFFER_USAGE_TRANSFER_DST_BIT;
        const addressed = vk.BUFFER_USAGE_STORAGE_BUFFER_BIT | vk.BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
        return switch (use) {
            .tensors => addressed | transfer,
            .parameters => addressed | vk.BUFFER_USAGE_UNIFORM_BUFFER_BIT,
            .staging => transfer,
        };
    }

    /// Memory properties, best first. Of the types that have them, Vulkan lists the plainest first.
    fn wishes(use: Use, shares_memory: bool) []const u32 {
        const local = vk.MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
        const visible = vk.MEMORY_PROPERTY_HOST_VISIBLE_BIT;
        return switch (use) {
            .tensors => if (shares_memory) &.{ local, 0 } else &.{local},
            .parameters => &.{ local | visible, visible },
            .staging => &.{ visible | vk.MEMORY_PROPERTY_HOST_CACHED_BIT, visible },
        };
    }
};

pub const Block = struct {
    bytes: u64,
    buffer: vk.Buffer = .null,
    memory: vk.DeviceMemory = .null,
    address: u64 = 0,
    mapped: ?[*]u8 = null,
    coherent: bool = false,
    descriptor_pool: vk.DescriptorPool = .null,
    descriptor_set: vk.DescriptorSet = .null,

    pub fn init(device: *Device, use: Use, bytes: u64) Error!Block {
        const commands = &device.commands;
        var block: Block = .{ .bytes = bytes };
        errdefer block.deinit(device);
        const size = bytes + @as(u64, if (use == .parameters) parameter_range else 0);
        block.buffer = try device.create("Buffer", .{ .size = size, .usage = use.bufferUsage() });
        try block.allocate(device, use);
        try device.check(commands.BindBufferMemory(device.handle, block.buffer, block.memory, 0));
        if (use != .staging) {
            block.address = commands.GetBufferDeviceAddress(device.handle, &.{ .buffer = block.buffer });
        }
        if (use != .tensors) {
            try device.check(commands.MapMemory(device.handle, block.memory, 0, vk.WHOLE_SIZE, 0, &block.mapped));
        }
        if (use == .parameters) try block.describe(device);
        return block;
    }

    pub fn deinit(block: *const Block, device: *Device) void {
        device.commands.DestroyDescriptorPool(device.handle, block.descriptor_pool, null);
        device.commands.DestroyBuffer(device.handle, block.buffer, null);
        device.commands.FreeMemory(device.handle, block.memory, null);
        if (block.memory != .null) _ = device.allocations.fetchSub(1, .monotonic);
    }

    fn allocate(block: *Block, device: *Device, use: Use) Error!void {
        var needs: vk.MemoryRequirements = .{};
        device.commands.GetBufferMemoryRequirements(device.handle, block.buffer, &needs);
        const hardware = device.hardware;
        const memory = &hardware.memory;
        const addressed: vk.MemoryAllocateFlagsInfo = .{ .flags = vk.MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT };
        const held = device.allocations.fetchAdd(1, .monotonic);
        errdefer _ = device.allocations.fetchSub(1, .monotonic);
        if (held >= hardware.properties.limits.maxMemoryAllocationCount) try device.check(vk.ERROR_TOO_MANY_OBJECTS);

        var result: vk.Result = vk.ERROR_OUT_OF_DEVICE_MEMORY;
        var full_heaps: [memory.memoryHeaps.len]bool = @splat(false);
        const kinds = memory.memoryTypes[0..memory.memoryTypeCount];
        for (use.wishes(hardware.sharesMemory())) |wish| for (kinds, 0..) |kind, index| {
            const allowed = needs.memoryTypeBits >> @intCast(index) & 1 != 0;
            const fits = !full_heaps[kind.heapIndex] and needs.size <= memory.memoryHeaps[kind.heapIndex].size;
            if (!allowed or !fits or kind.propertyFlags & wish != wish) continue;
            var handle: vk.DeviceMemory = .null;
            result = device.commands.AllocateMemory(device.handle, &.{
                .pNext = if (use == .staging) null else &addressed,
                .allocationSize = needs.size,
                .memoryTypeIndex = @intCast(index),
            }, null, &handle);
            full_heaps[kind.heapIndex] = true;
            if (result != vk.SUCCESS) continue;
            block.memory = handle;
            block.coherent = hardware.trusts_coherence and
                kind.propertyFlags & vk.MEMORY_PROPERTY_HOST_COHERENT_BIT != 0;
            return;
        };
        try device.check(result);
    }

    fn describe(block: *Block, device: *Device) Error!void {
        const kind = vk.DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC;
        block.descriptor_pool = try device.create("DescriptorPool", .{
            .maxSets = 1,
            .poolSizeCount = 1,
            .pPoolSizes = &.{ .type = kind, .descriptorCount = 1 },
        });
        try device.check(device.commands.AllocateDescriptorSets(device.handle, &.{
            .descriptorPool = block.descriptor_pool,
            .descriptorSetCount = 1,
            .pSetLayouts = &device.set_layout,
        }, &block.descriptor_set));
        device.commands.UpdateDescriptorSets(device.handle, 1, &.{
            .dstSet = block.descriptor_set,
            .descriptorCount = 1,
            .descriptorType = kind,
            .pBufferInfo = &.{ .buffer = block.buffer, .range = parameter_range },
        }, 0, null);
    }
};

/// Part of a block. In a mapped block it starts and ends on multiples of `host_alignment`, or lies within such a part.
pub const Range = struct {
    block: *const Block,
    offset: u64,
    bytes: u64,

    pub fn host(range: Range) []u8 {
        return range.block.mapped.?[range.offset..][0..range.bytes];
    }

    pub fn address(range: Range) u64 {
        return range.block.address + range.offset;
    }

    pub fn part(range: Range, offset: u64, bytes: u64) Range {
        return .{ .block = range.block, .offset = range.offset + offset, .bytes = bytes };
    }

    /// Hands the host's writes to the device.
    pub fn flush(range: Range, device: *Device) Error!void {
        if (!range.block.coherent) {
            try device.check(device.commands.FlushMappedMemoryRanges(device.handle, 1, &range.atoms()));
        }
    }

    /// Hands the device's writes to the host.
    pub fn invalidate(range: Range, device: *Device) Error!void {
        if (!range.block.coherent) {
            try device.check(device.commands.InvalidateMappedMemoryRanges(device.handle, 1, &range.atoms()));
        }
    }

    fn atoms(range: Range) vk.MappedMemoryRange {
        const start = std.mem.alignBackward(u64, range.offset, host_alignment);
        const end = std.mem.alignForward(u64, range.offset + range.bytes, host_alignment);
        return .{ .memory = range.block.memory, .offset = start, .size = end - start };
    }
};
