//! The interface between the runtime and a device.
//!
//! Calls take effect in the order they are made, and come from one thread at a time, though not
//! always the same one. Only `allocate`, `release` and `scratchBytes` may be called at any moment.

const std = @import("std");
const kernel = @import("plan/kernel.zig");
const Error = @import("system/failure.zig").Error;

/// A piece of device memory: 64-byte aligned, and padded to a multiple of 64 bytes.
pub const Memory = struct {
    /// A host pointer on the CPU, a buffer device address on Vulkan.
    address: u64,
    bytes: u64,
    /// For the backend's own bookkeeping.
    owner: usize = 0,
};

/// What one slot of a plan refers to during a run.
pub const Binding = struct {
    memory: Memory,
    /// Equal stamps mean equal contents, so a packed copy can be kept. 0 means keep none.
    stamp: u64 = 0,
};

pub const Description = struct {
    name: []const u8,
    kind: enum { cpu, discrete, integrated, software },
    memory: u64,
    features: []const []const u8,
    conformant: bool = true,
};

/// A plan made ready for one device.
pub const Executable = opaque {};

pub const Backend = struct {
    state: *anyopaque,
    vtable: *const VTable,
    /// The most bytes that `allocate` can be asked for, however much is free.
    largest_allocation: u64 = std.math.maxInt(u64),
    /// Kernels that touch different memory may run at the same time.
    overlaps_kernels: bool = false,
    /// The `effort` (plan/cost.zig) of a run that keeps the calling thread for about a millisecond. It is 0 where a run
    /// may have shaders to compile.
    brief_effort: f64 = 0,

    pub const VTable = struct {
        /// `bytes` is at least 1. Pooled, since every eager op and every run calls it.
        allocate: *const fn (state: *anyopaque, bytes: u64) Error!Memory,
        /// Work already passed to `run` may still use the memory; later calls may reuse it at once.
        release: *const fn (state: *anyopaque, memory: Memory) void,
        /// Gives unused pooled memory back to the system.
        trim: *const fn (state: *anyopaque) void,

        /// The caller may overwrite `bytes` as soon as it returns.
        upload: *const fn (state: *anyopaque, to: Memory, offset: u64, bytes: []const u8) Error!void,
        /// Waits for earlier calls. The offset and the length may be odd.
        download: *const fn (state: *anyopaque, from: Memory, offset: u64, bytes: []u8) Error!void,
        /// Both have the same size.
        copy: *const fn (state: *anyopaque, to: Memory, from: Memory) Error!void,
        fill: *const fn (state: *anyopaque, memory: Memory, byte: u8) Error!void,

        /// Asked before memory is placed, so the answer must not depend on any region's slot or offset.
        scratchBytes: *const fn (state: *anyopaque, kernel: *const kernel.Kernel) u64,
        /// The plan outlives the executable.
        prepare: *const fn (state: *anyopaque, plan: *const kernel.Plan) Error!*Executable,
        /// Runs of it may still be in flight.
        discard: *const fn (state: *anyopaque, executable: *Executable) void,
        /// Starts a run. There is a binding for each slot, and any of them may differ from run to run;
        /// that of the feeds, or of a slot that no kernel uses, means nothing. Given `nanoseconds`, it
        /// waits and fills in each kernel's time.
        run: *const fn (
            state: *anyopaque,
            executable: *Executable,
            bindings: []const Binding,
            feeds: []const u32,
            nanoseconds: ?[]u64,
        ) Error!void,
        /// Waits until all earlier calls have taken effect.
        finish: *const fn (state: *anyopaque) Error!void,
    };

    /// Wraps a pointer to a struct that has a method for each entry of the table.
    pub fn of(implementation: anytype) Backend {
        const Implementation = @TypeOf(implementation.*);
        const vtable = comptime build: {
            var entries: VTable = undefined;
            for (@typeInfo(VTable).@"struct".field_names) |name| {
                @field(entries, name) = @ptrCast(&@field(Implementation, name));
            }
            break :build entries;
        };
        return .{ .state = implementation, .vtable = &vtable };
    }
};
