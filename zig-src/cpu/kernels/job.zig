//! One run of one kernel: its memory, its threads and its epilogue.

const std = @import("std");
const kernel = @import("../../plan/kernel.zig");
const Fault = @import("../../graph/table.zig").Fault;
const interface = @import("../interface.zig");
const Level = @import("../isa.zig").Level;
const Program = @import("program/compile.zig").Program;
const Frame = @import("program/frame.zig").Frame;
const Tile = @import("program/access.zig").Tile;
const Range = @import("gemm/product.zig").Range;
const Stream = @import("gemm/micro.zig").Stream;
const simd = @import("simd.zig");
const Floats = @import("storage.zig").Floats;

/// Elementwise work of about this many simple operations is worth handing to another thread.
const task_operations = 16 << 10;
/// Several tasks to a thread even out cores that run at different speeds.
const tasks_per_thread = 8;
/// A job ends up to a task late. So a long one gets more of them, while each is this many times the least.
const long_task = 16;
const max_tasks_per_thread = 64;

/// A thread's own memory. Kernels keep nothing large on the stack, which may be a JS Worker's.
pub const Worker = extern struct {
    /// The packed right operand of a product.
    panels: [panel_floats + slack]f32 align(64),
    /// Results on their way to the epilogue.
    tile: [tile_floats + slack]f32 align(64),
    /// A few rows of the left operand.
    strip: [strip_floats + slack]f32 align(64),
    /// Results that are still being added up while `tile` is in use.
    band: [band_floats + slack]f32 align(64),
    /// Which run, and which part of its operand, `panels` holds.
    held: [4]u64,
    prologue: Frame,
    epilogue: Frame,

    pub const panel_floats = 288 << 10;
    pub const tile_floats = 168 << 10;
    pub const strip_floats = 48 << 10;
    pub const band_floats = 256 << 10;
    /// Room to overrun by a vector. It also staggers the buffers across cache sets.
    const slack = 272;

    /// What lies past that vector is still zero, unless one buffer has run into the next.
    fn checkSlack(worker: *const Worker) void {
        inline for (.{ &worker.panels, &worker.tile, &worker.strip, &worker.band }) |buffer| {
            const untouched: []const u32 = @ptrCast(buffer[buffer.len - slack + simd.lanes ..]);
            if (!std.mem.allEqual(u32, untouched, 0)) @panic("a kernel overran a buffer of its workspace");
        }
    }
};

/// Whether kernels at the level `given` may use the instructions of `level`. In the build for another instruction set
/// this is false at compile time, which leaves out the code behind it.
pub inline fn reaches(given: Level, comptime level: Level) bool {
    return (comptime level.isa() == simd.isa) and @backingInt(given) >= @backingInt(level);
}

pub const Job = struct {
    host: *const interface.Host,
    kernel: *const kernel.Kernel,
    prologue: *const Program,
    epilogue: *const Program,

    pub inline fn has(job: *const Job, comptime level: Level) bool {
        return reaches(job.host.level, level);
    }

    pub inline fn address(job: *const Job, region: kernel.Region) usize {
        const base = if (region.slot == kernel.slots.feeds)
            @intFromPtr(job.host.feeds)
        else
            job.host.bindings[region.slot].memory.address;
        return base + region.offset;
    }

    pub inline fn pointer(job: *const Job, comptime T: type, region: kernel.Region) [*]T {
        return @ptrFromInt(job.address(region));
    }

    /// Of anything that has a region and a float dtype.
    pub inline fn floats(job: *const Job, tensor: anytype) Floats {
        return .{ .address = job.address(tensor.region), .dtype = .of(tensor.dtype) };
    }

    pub fn scratch(job: *const Job, comptime T: type) [*]T {
        return job.pointer(T, job.kernel.scratch);
    }

    /// Those that are its to compute, of `count` rows or positions that run through the whole batch.
    pub fn ownOf(job: *const Job, count: usize) Range {
        const share = job.host.share;
        const each = if (share.total == 1) count else count / share.total;
        return .{ .first = share.first * each, .count = share.count * each };
    }

    pub fn fault(job: *const Job) *Fault {
        return @ptrFromInt(job.host.bindings[kernel.slots.fault].memory.address);
    }

    pub fn isFaulted(job: *const Job) bool {
        return @atomicLoad(u32, &job.fault().raised, .monotonic) != 0;
    }

    /// Where f32 results may be written and added up, if all the epilogue does is store them.
    pub fn destination(job: *const Job) ?[*]f32 {
        return job.floats(job.epilogue.plain_store orelse return null).direct();
    }

    pub const max_streams = 6;

    /// The tensors that a program reads or writes position for position, if they are too
    /// large to be in a near cache.
    pub fn streams(job: *const Job, of: *const Program, buffer: *[max_streams]Stream) []const Stream {
        const program = &of.source;
        var count: usize = 0;
        if (program.count < 32 << 10) return &.{};
        for (0..program.loads.len + program.stores.len) |index| {
            const written = index < program.stores.len;
            const access = if (written) &program.stores[index].to else &program.loads[index - program.stores.len];
            const size: usize = access.dtype.size();
            if (count == max_streams or !access.layout.isContiguous() or (size != 2 and size != 4)) continue;
            const first = job.address(access.region) + size * access.layout.start;
            buffer[count] = .{ .address = first, .size = size, .written = written };
            count += for (buffer[0..count]) |listed| {
                if (listed.address == buffer[count].address) break 0;
            } else 1;
        }
        return buffer[0..count];
    }

    /// Runs the epilogue on results whose rows are `pitch` elements apart.
    pub fn emit(job: *const Job, worker: *Worker, tile: Tile, results: anytype, pitch: usize) void {
        const size = @sizeOf(@TypeOf(results[0]));
        if (@TypeOf(results[0]) == f32) if (job.epilogue.plain_store) |to| {
            return job.storePlainly(job.floats(to), tile, results, pitch);
        };
        // A map gives the same bits as an epilogue as it does on its own.
        if (job.host.is_flushing) job.host.mode.enter();
        defer if (job.host.is_flushing) job.host.mode.flushing().enter();
        worker.epilogue.run(job, job.epilogue, tile, .{
            .address = @intFromPtr(results),
            .pitch = pitch,
            .size = size,
        });
    }

    fn storePlainly(job: *const Job, to: Floats, whole: Tile, results: [*]const f32, pitch: usize) void {
        const is_gapless = whole.columns == whole.pitch and whole.columns == pitch;
        const tile: Tile = if (is_gapless) .flat(whole.start, whole.rows * whole.columns) else whole;
        const converts = job.has(.avx512_bf16);
        // Rows may be as short as a pixel's channels, so the dtype is settled outside the loop.
        switch (to.dtype) {
            inline else => |dtype| for (0..tile.rows) |row| {
                const line = Floats.from(.{ .address = to.address, .dtype = dtype }, tile.start + row * tile.pitch);
                const values = results + row * pitch;
                const done = if (dtype == .bf16 and converts) line.writeNormal(values, tile.columns) else 0;
                line.from(done).writeAs(dtype, values + done, tile.columns - done);
            },
        }
    }

    /// From the second use of the same contents on.
    pub fn packedCopy(job: *const Job, region: kernel.Region, key: interface.PackedKey, count: usize) interface.Packed {
        return job.packedCopyAfter(1, region, key, count);
    }

    pub fn packedCopyAfter(
        job: *const Job,
        earlier_uses: u8,
        region: kernel.Region,
        key: interface.PackedKey,
        count: usize,
    ) interface.Packed {
        if (!job.host.may_copy) return .{};
        if (region.slot < kernel.slots.first_input or region.slot >= job.host.first_arena_slot) return .{};
        const binding = &job.host.bindings[region.slot];
        return job.host.packedCopy(job.host.state, binding, &key, count * @sizeOf(f32), earlier_uses);
    }

    /// Calls `task(context, index, worker)` for every index below `count`.
    pub fn parallel(job: *const Job, count: usize, context: anytype, comptime task: anytype) void {
        const erased = struct {
            fn call(opaque_context: *const anyopaque, index: usize, workspace: *anyopaque) callconv(.c) void {
                const worker: *Worker = @ptrCast(@alignCast(workspace));
                @call(
                    .never_inline,
                    task,
                    .{ @as(@TypeOf(context), @ptrCast(@alignCast(@constCast(opaque_context)))), index, worker },
                );
                if (std.debug.runtime_safety) worker.checkSlack();
            }
        };
        if (count > 1 and job.host.threads > 1) return job.host.parallel(job.host.state, count, erased.call, context);
        for (0..count) |index| erased.call(context, index, job.host.workspace);
    }

    /// Calls `task(context, first, end, worker)` on ranges that cover `count` independent items of about
    /// `operations` each. The ranges depend on the thread count, so no result may depend on them.
    pub fn parallelRanges(
        job: *const Job,
        count: usize,
        operations: usize,
        context: anytype,
        comptime task: anytype,
    ) void {
        const Ranges = struct {
            context: @TypeOf(context),
            count: usize,
            tasks: usize,

            fn run(ranges: *const @This(), index: usize, worker: *Worker) void {
                task(
                    ranges.context,
                    ranges.count * index / ranges.tasks,
                    ranges.count * (index + 1) / ranges.tasks,
                    worker,
                );
            }
        };
        const ranges: Ranges = .{
            .context = context,
            .count = count,
            .tasks = @min(count, job.tasksFor(count *| operations)),
        };
        job.parallel(ranges.tasks, &ranges, Ranges.run);
    }

    /// How many tasks to make of this many simple operations.
    pub fn tasksFor(job: *const Job, operations: usize) usize {
        const threads = job.host.threads;
        const worthwhile = operations / task_operations;
        if (threads == 1 or worthwhile < 2) return 1;
        if (worthwhile < threads) return worthwhile;
        const each = worthwhile / threads;
        return @as(usize, @max(@min(each, tasks_per_thread), @min(each / long_task, max_tasks_per_thread))) * threads;
    }
};
