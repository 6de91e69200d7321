//! Blocks from drivers that lavapipe is not like.

const std = @import("std");
const vk = @import("vk.zig");
const Block = @import("block.zig").Block;
const Device = @import("device.zig").Device;
const Hardware = @import("hardware.zig").Hardware;

/// A GPU whose own small heap is full, beside a large one of the host's.
/// Its calls write nonsense when they fail, as they may.
const FullGpu = struct {
    var has_buffers = true;
    var destroyed_nonsense = false;
    const nonsense = 666;

    fn hardware(device_type: u32) Hardware {
        var made: Hardware = .{ .handle = .null };
        made.properties = .{ .deviceType = device_type, .limits = .{ .maxMemoryAllocationCount = 2 } };
        made.memory = .{ .memoryTypeCount = 3, .memoryHeapCount = 2 };
        made.memory.memoryTypes[0..3].* = .{
            .{ .propertyFlags = 1 }, .{ .propertyFlags = 7 }, .{ .propertyFlags = 6, .heapIndex = 1 },
        };
        made.memory.memoryHeaps[0..2].* = .{ .{ .size = 256 << 20, .flags = 1 }, .{ .size = 8 << 30 } };
        return made;
    }

    fn device(of: *const Hardware) Device {
        var made: Device = .{ .hardware = of, .handle = .null, .commands = undefined };
        inline for (@typeInfo(commands).@"struct".decl_names) |name| {
            @field(made.commands, name) = @field(commands, name);
        }
        return made;
    }

    const commands = struct {
        const Opaque = ?*const anyopaque;

        pub fn CreateBuffer(
            _: vk.Device,
            _: ?*const vk.BufferCreateInfo,
            _: Opaque,
            buffer: ?*vk.Buffer,
        ) callconv(.c) vk.Result {
            buffer.?.* = @fromBackingInt(if (has_buffers) 1 else nonsense);
            return if (has_buffers) vk.SUCCESS else vk.ERROR_OUT_OF_HOST_MEMORY;
        }
        pub fn DestroyBuffer(_: vk.Device, buffer: vk.Buffer, _: Opaque) callconv(.c) void {
            if (@backingInt(buffer) == nonsense) destroyed_nonsense = true;
        }
        pub fn GetBufferMemoryRequirements(
            _: vk.Device,
            _: vk.Buffer,
            needs: ?*vk.MemoryRequirements,
        ) callconv(.c) void {
            needs.?.* = .{ .size = 1 << 20, .memoryTypeBits = 7 };
        }
        pub fn AllocateMemory(
            _: vk.Device,
            info: ?*const vk.MemoryAllocateInfo,
            _: Opaque,
            memory: ?*vk.DeviceMemory,
        ) callconv(.c) vk.Result {
            const has_room = info.?.memoryTypeIndex == 2;
            memory.?.* = @fromBackingInt(if (has_room) 1 else nonsense);
            return if (has_room) vk.SUCCESS else vk.ERROR_OUT_OF_DEVICE_MEMORY;
        }
        pub fn FreeMemory(_: vk.Device, memory: vk.DeviceMemory, _: Opaque) callconv(.c) void {
            if (@backingInt(memory) == nonsense) destroyed_nonsense = true;
        }
        pub fn BindBufferMemory(_: vk.Device, _: vk.Buffer, _: vk.DeviceMemory, _: u64) callconv(.c) vk.Result {
            return vk.SUCCESS;
        }
        pub fn GetBufferDeviceAddress(_: vk.Device, _: ?*const vk.BufferDeviceAddressInfo) callconv(.c) u64 {
            return 4096;
        }
        pub fn DestroyDescriptorPool(_: vk.Device, _: vk.DescriptorPool, _: Opaque) callconv(.c) void {}
    };
};

test "an integrated GPU goes on in the host's heap, up to its count of allocations" {
    var hardware = FullGpu.hardware(vk.PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU);
    try std.testing.expectEqual(8 << 30, hardware.describe().memory);
    var device = FullGpu.device(&hardware);
    const first = try Block.init(&device, .tensors, 1 << 20);
    _ = try Block.init(&device, .tensors, 1 << 20);
    try std.testing.expectError(error.OutOfMemory, Block.init(&device, .tensors, 1 << 20));
    first.deinit(&device);
    _ = try Block.init(&device, .tensors, 1 << 20);
}

test "a discrete GPU refuses tensors that its own heap cannot hold, and frees nothing that it did not make" {
    var hardware = FullGpu.hardware(vk.PHYSICAL_DEVICE_TYPE_DISCRETE_GPU);
    try std.testing.expectEqual(256 << 20, hardware.describe().memory);
    var device = FullGpu.device(&hardware);
    for ([_]bool{ false, true }) |has_buffers| {
        FullGpu.has_buffers = has_buffers;
        try std.testing.expectError(error.OutOfMemory, Block.init(&device, .tensors, 1 << 20));
    }
    try std.testing.expect(!FullGpu.destroyed_nonsense);
    try std.testing.expectEqual(0, device.allocations.raw);
}
