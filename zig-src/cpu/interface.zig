//! What passes between the backend and the kernel module. The two are compiled apart, so calls use
//! the C convention and carry no Zig errors.

const Binding = @import("../backend.zig").Binding;
const Level = @import("isa.zig").Level;
const Mode = @import("float_mode.zig").Mode;
const kernel = @import("../plan/kernel.zig");

/// Kernels load whole vectors, so every allocation is followed by this many readable bytes.
pub const overread_bytes = 128;

/// The start of a workspace, which holds packed operands and is worth a huge page.
pub const workspace_huge_bytes = 2 << 20;

pub const Prepared = opaque {};

pub const Arena = extern struct {
    state: *anyopaque,
    /// 16-byte aligned.
    allocate: *const fn (state: *anyopaque, bytes: usize) callconv(.c) ?[*]u8,
};

pub const Kernels = extern struct {
    /// Memory that each thread needs to itself. It starts out zeroed.
    workspace_bytes: usize,
    scratchBytes: *const fn (*const kernel.Kernel, Level) callconv(.c) u64,
    /// The result lives in the arena. Null when out of memory.
    prepare: *const fn (*const kernel.Plan, *const Arena) callconv(.c) ?*const Prepared,
    /// Runs one kernel of the plan.
    run: *const fn (*const Prepared, index: usize, *const Host) callconv(.c) void,
};

pub const Task = *const fn (context: *const anyopaque, index: usize, workspace: *anyopaque) callconv(.c) void;

/// Names one rearrangement of part of an allocation.
pub const PackedKey = [8]u64;

pub const Packed = extern struct {
    /// Null if no copy is kept, as when these contents are seen for the first time.
    data: ?[*]f32 = null,
    /// If false, the caller must fill it now.
    filled: bool = false,
};

/// Some rows of a batch, of which a loop's maps and products then compute only those.
pub const Share = extern struct { first: usize = 0, count: usize = 1, total: usize = 1 };

/// What a loop's next step will read or write for the first time. Products prefetch it while they multiply.
pub const Upcoming = extern struct {
    ranges: [max_ranges]extern struct { address: usize, bytes: usize } = undefined,
    count: usize = 0,

    pub const max_ranges = 12;
};

/// What a running kernel may ask of the backend.
pub const Host = extern struct {
    state: *anyopaque,
    bindings: [*]const Binding,
    first_arena_slot: u32,
    feeds: [*]const u32,
    /// Differs for every run of every kernel, and is never 0.
    serial: u64,
    threads: usize,
    level: Level,
    /// Whether the running kernel may keep a packed copy of its weights. It follows from the plan's shapes alone.
    may_copy: bool,
    /// The float mode in which programs run.
    mode: Mode,
    /// Whether the running kernel's own arithmetic is in `mode.flushing()` instead.
    is_flushing: bool = false,
    /// Unless it is the whole, `threads` is 1.
    share: Share = .{},
    upcoming: ?*Upcoming = null,
    /// That of the calling thread.
    workspace: *anyopaque,
    /// Returns when `task` has run for every index below `count`.
    parallel: *const fn (state: *anyopaque, count: usize, task: Task, context: *const anyopaque) callconv(.c) void,
    /// Room for a rearranged copy of constant weights, which lives as long as they stay the same.
    packedCopy: *const fn (
        state: *anyopaque,
        of: *const Binding,
        key: *const PackedKey,
        bytes: usize,
        /// How often the same contents must have been asked for before.
        earlier_uses: u8,
    ) callconv(.c) Packed,
};
