//! Runs one kernel on every instruction set of this machine and checks it against f64 values.
//! Each runs three times (the later ones use packed weights) over poisoned outputs and scratch, and on
//! one thread and on three, which must give the same bits.

const std = @import("std");
const Binding = @import("../../backend.zig").Binding;
const kernel = @import("../../plan/kernel.zig");
const table = @import("../../graph/table.zig");
const Device = @import("../device.zig").Device;
const Level = @import("../isa.zig").Level;
const kernelsFor = @import("../backend.zig").kernelsFor;

const poison = 0xff;
const guard_bytes = 64;

pub const Tensor = struct { dense: kernel.Dense, values: []f64 };

const Slot = struct { dtype: table.Dtype, values: []const f64, is_output: bool };

pub const Case = struct {
    arena: std.heap.ArenaAllocator = .init(std.testing.allocator),
    random: std.Random.DefaultPrng = .init(7),
    slots: std.ArrayList(Slot) = .empty,
    /// The most that the mean squared error may be, relative to the mean square.
    nmse: f64 = 1e-12,
    /// If set, the most that any element may be off, in units in the last place of an f32.
    ulps: ?f64 = null,
    /// Whether it also runs at the levels that only add extensions, which most kernels ignore.
    extensions: bool = false,

    pub fn deinit(case: *Case) void {
        case.arena.deinit();
    }

    pub fn zeros(case: *Case, count: usize) []f64 {
        const values = case.arena.allocator().alloc(f64, count) catch @panic("out of memory");
        @memset(values, 0);
        return values;
    }

    /// Normal random values, which the caller may change. The 16-bit ones are exact in both such dtypes.
    pub fn input(case: *Case, dtype: table.Dtype, count: usize) Tensor {
        const values = case.zeros(count);
        for (values) |*value| {
            const normal = case.random.random().floatNorm(f32);
            value.* = switch (dtype) {
                .f32 => normal,
                .f16, .bf16 => @round(normal * 32) / 32,
                .bool => if (normal > -0.5) 1 else 0,
                else => @round(normal * 8),
            };
        }
        return .{ .dense = case.add(dtype, values, false), .values = values };
    }

    /// The caller fills in the values that it expects.
    pub fn output(case: *Case, dtype: table.Dtype, count: usize) Tensor {
        const values = case.zeros(count);
        return .{ .dense = case.add(dtype, values, true), .values = values };
    }

    fn add(case: *Case, dtype: table.Dtype, values: []const f64, is_output: bool) kernel.Dense {
        const slot: u32 = @intCast(kernel.slots.first_input + case.slots.items.len);
        case.slots.append(case.arena.allocator(), .{ .dtype = dtype, .values = values, .is_output = is_output }) catch
            @panic("out of memory");
        return .{ .region = .{ .slot = slot, .offset = 0, .bytes = values.len * dtype.size() }, .dtype = dtype };
    }

    /// Checks f32 results both when they are just stored and when an epilogue adds a tensor to them.
    pub fn checkResults(case: *Case, work: kernel.Work, expected: []const f64) !void {
        const out = case.output(.f32, expected.len);
        const count: u32 = @intCast(expected.len);
        const result: table.Instruction = .{ .opcode = .result, .class = .f32 };
        @memcpy(out.values, expected);
        try case.check(work, .{
            .count = count,
            .instructions = &.{result},
            .stores = &.{.{ .register = 0, .to = contiguous(out) }},
        });

        const addend = case.input(.f32, expected.len);
        for (out.values, addend.values) |*value, extra| value.* += extra;
        try case.check(work, .{
            .count = count,
            .instructions = &.{
                result, .{ .opcode = .load, .class = .f32 }, .{ .opcode = .add, .class = .f32, .a = 0, .b = 1 },
            },
            .loads = &.{contiguous(addend)},
            .stores = &.{.{ .register = 2, .to = contiguous(out) }},
        });
    }

    pub fn check(case: *Case, work: kernel.Work, epilogue: kernel.Program) !void {
        for (std.enums.values(Level)) |level| {
            if (level.isExtension() and !case.extensions) continue;
            errdefer std.debug.print("with {t}: {any}\n", .{ level, work });
            var first_digest: ?u64 = null;
            for ([_]u32{ 1, 3 }) |threads| {
                const device = try deviceFor(level, threads) orelse break;
                try case.runOn(
                    device,
                    .{ .work = work, .epilogue = epilogue },
                    if (threads == 1) 1 else 3,
                    &first_digest,
                );
            }
        }
    }

    fn runOn(case: *Case, device: *Device, given: kernel.Kernel, runs: usize, first_digest: *?u64) !void {
        var only = given;
        const arena_slot: u32 = @intCast(kernel.slots.first_input + case.slots.items.len);
        only.scratch = .{ .slot = arena_slot, .offset = 0, .bytes = device.scratchBytes(&only) };
        const bindings = try case.arena.allocator().alloc(Binding, arena_slot + 1);
        bindings[kernel.slots.fault] = .{ .memory = try device.allocate(@sizeOf(table.Fault) + guard_bytes) };
        bindings[kernel.slots.feeds] = .{ .memory = try device.allocate(guard_bytes) };
        bindings[arena_slot] = .{ .memory = try device.allocate(only.scratch.bytes + guard_bytes) };
        const tensors = bindings[kernel.slots.first_input..arena_slot];
        for (tensors, case.slots.items) |*binding, slot| {
            binding.* = .{
                .memory = try device.allocate(slot.values.len * slot.dtype.size() + guard_bytes),
                .stamp = @intFromBool(!slot.is_output),
            };
            try device.fill(binding.memory, poison);
            if (!slot.is_output) {
                for (slot.values, 0..) |value, index| write(slot.dtype, binding.memory.address, index, value);
            }
        }
        defer for (bindings) |binding| device.release(binding.memory);
        try device.fill(bindings[kernel.slots.fault].memory, 0);

        const plan: kernel.Plan = .{
            .kernels = &.{only},
            .slot_count = @intCast(bindings.len),
            .feed_words = 0,
            .arena_blocks = &.{only.scratch.bytes},
        };
        const executable = try device.prepare(&plan);
        defer device.discard(executable);
        for (0..runs) |_| {
            try device.fill(bindings[arena_slot].memory, poison);
            for (tensors, case.slots.items) |binding, slot| if (slot.is_output) try device.fill(binding.memory, poison);
            try device.run(executable, bindings, &.{}, null);
            _ = try guarded(bindings[arena_slot]);
            var digest: u64 = 0;
            for (tensors, case.slots.items) |binding, slot| {
                digest = std.hash.Wyhash.hash(digest, try guarded(binding));
                if (slot.is_output and first_digest.* == null) try case.compare(slot, binding.memory.address);
            }
            try std.testing.expectEqual(first_digest.* orelse digest, digest);
            first_digest.* = digest;
        }
    }

    fn compare(case: *const Case, slot: Slot, address: u64) !void {
        var squared_error: f64 = 0;
        var square: f64 = 0;
        for (slot.values, 0..) |expected, index| {
            const actual = read(slot.dtype, address, index);
            errdefer std.debug.print("element {d} is {e}, not {e}\n", .{ index, actual, expected });
            const rounded: f32 = @floatCast(expected);
            if (std.math.isNan(expected)) {
                try std.testing.expect(std.math.isNan(actual));
            } else if (std.math.isInf(rounded) or (case.ulps != null and expected == 0)) {
                try std.testing.expect(actual == rounded and std.math.signbit(actual) == std.math.signbit(rounded));
            } else if (case.ulps) |ulps| {
                const spacing = @max(
                    std.math.floatTrueMin(f32),
                    std.math.ldexp(@as(f64, 1), std.math.frexp(expected).exponent - 24),
                );
                try std.testing.expect(@abs(actual - expected) <= ulps * spacing);
            } else {
                try std.testing.expect(std.math.isFinite(actual));
                squared_error += (actual - expected) * (actual - expected);
                square += expected * expected;
            }
        }
        errdefer std.debug.print("NMSE {e}\n", .{squared_error / square});
        try std.testing.expect(squared_error <= case.nmse * square);
    }
};

/// The bytes before the guard, which must be untouched.
fn guarded(binding: Binding) ![]const u8 {
    const bytes = @as([*]const u8, @ptrFromInt(binding.memory.address))[0..binding.memory.bytes];
    try std.testing.expect(std.mem.allEqual(u8, bytes[bytes.len - guard_bytes ..], poison));
    return bytes[0 .. bytes.len - guard_bytes];
}

/// Kept for the whole run, so that each kernel meets a workspace that others have used.
pub fn deviceFor(level: Level, threads: u32) !?*Device {
    const kept = struct {
        var devices: [std.enums.values(Level).len][2]?Device = @splat(@splat(null));
    };
    const device = &kept.devices[@backingInt(level)][@intFromBool(threads > 1)];
    if (level.isSupported() and !level.enable()) return null;
    if (device.* == null) device.* = try .init(kernelsFor(level) orelse return null, level, 1 << 30, threads);
    return &device.*.?;
}

pub fn layoutOf(start: u32, sizes: []const u32, strides: []const i32) kernel.Layout {
    var layout: kernel.Layout = .{
        .start = start,
        .rank = @intCast(sizes.len),
        .sizes = @splat(1),
        .strides = @splat(0),
    };
    @memcpy(layout.sizes[0..sizes.len], sizes);
    @memcpy(layout.strides[0..sizes.len], strides);
    return layout;
}

pub fn strided(tensor: Tensor, layout: kernel.Layout) kernel.Access {
    return .{ .region = tensor.dense.region, .dtype = tensor.dense.dtype, .layout = layout };
}

pub fn contiguous(tensor: Tensor) kernel.Access {
    return strided(tensor, layoutOf(0, &.{@intCast(tensor.values.len)}, &.{1}));
}

fn element(comptime T: type, address: u64, index: usize) *T {
    return @ptrFromInt(address + index * @sizeOf(T));
}

fn write(dtype: table.Dtype, address: u64, index: usize, value: f64) void {
    switch (dtype) {
        .f32 => element(f32, address, index).* = @floatCast(value),
        .f16 => element(f16, address, index).* = @floatCast(value),
        .bf16 => element(u16, address, index).* = @intCast(@as(u32, @bitCast(@as(f32, @floatCast(value)))) >> 16),
        .i32 => element(i32, address, index).* = @intFromFloat(value),
        .i64 => element(i64, address, index).* = @intFromFloat(value),
        .i8, .u8, .bool => element(i8, address, index).* = @truncate(@as(i16, @intFromFloat(value))),
    }
}

fn read(dtype: table.Dtype, address: u64, index: usize) f64 {
    return switch (dtype) {
        .f32 => element(f32, address, index).*,
        .f16 => element(f16, address, index).*,
        .bf16 => @as(f32, @bitCast(@as(u32, element(u16, address, index).*) << 16)),
        .i32 => @floatFromInt(element(i32, address, index).*),
        .i64 => @floatFromInt(element(i64, address, index).*),
        .i8 => @floatFromInt(element(i8, address, index).*),
        .u8, .bool => @floatFromInt(element(u8, address, index).*),
    };
}
