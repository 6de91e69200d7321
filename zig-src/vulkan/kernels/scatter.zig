//! Launches shaders/scatter.comp, by the method that should take the least time.

const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const radix = @import("radix.zig");
const shaders = @import("../shaders.zig");
const Address = @import("../uniform.zig").Address;
const Launcher = @import("../launcher.zig").Launcher;
const divCeil = @import("../sizes.zig").divCeil;

const Work = kernel.WorkOf(.scatter);

/// Nanoseconds on an H200.
const costs = struct {
    /// An update that waits for the one before it, and an index that a workgroup searches.
    const update = 600;
    const searched = 2;
    /// One pass of a sort within a workgroup, and the launches of one across several.
    const tile_pass = 4_000;
    const pass = 16_000;
    /// For one multiprocessor: an update that lies far from its neighbouring threads', a key in a pass, and an update
    /// after the sort.
    const lone_update = 8;
    const sorted_key = 1;
    const sorted_update = 2;
};

const Plan = struct {
    method: shaders.Entry(.scatter).Method,
    /// Columns that share their indices, and go together.
    block_size: u32 = 1,
    classes: u32 = 1,

    fn of(launcher: *const Launcher, work: Work) Plan {
        const axis, const units = .{ work.axis, launcher.traits.units };
        const lines = axis.outer * axis.inner;
        if (work.mode == .set and axis.size > 1 and axis.size <= 32 and lines < launcher.capacity()) {
            return .{ .method = .elements };
        }
        const sharing = sharingColumns(work);
        var plan: Plan = .{ .method = .lines };
        var time = @as(u64, axis.size) * costs.update * divCeil(lines, 2 * launcher.capacity());
        if (axis.inner == 1) time = @max(time, @as(u64, lines) * axis.size * costs.lone_update / units);
        if (axis.size > 8 and lines < if (sharing >= 16) launcher.capacity() else units * 8) {
            const block_size = @min(sharing, launcher.threads());
            const groups = axis.outer * divCeil(axis.inner, block_size);
            // Every class searches all the indices, so there are only as many as keep the device full.
            const classes = @min(work.extent, axis.size, divCeil(units * 8, groups));
            plan = .{ .method = .search, .block_size = block_size, .classes = classes };
            time = @as(u64, axis.size) * costs.searched + @as(u64, axis.size / classes) * costs.update;
        }
        if (axis.size < radix.least_columns) return plan;
        const updates, const passes = .{ @as(u64, lines) * axis.size, keysOf(work).passes() };
        const tiles: u64 = divCeil(axis.size, radix.Tile.of(launcher, axis.size).size());
        const ranking = passes * (updates / sharing) * costs.sorted_key / units;
        const by_tiles = tiles * (passes + 1) * costs.tile_pass + ranking;
        if (sharing == 1 and work.out.dtype != .i64 and by_tiles < time) {
            plan = .{ .method = .tiles };
            time = by_tiles;
        }
        const launches = if (tiles == 1) (passes + 2) * costs.tile_pass else passes * costs.pass;
        if (time < launches + ranking + updates * costs.sorted_update / units) return plan;
        if (!radix.fits(launcher, rowsOf(work), keysOf(work))) return plan;
        return .{ .method = .sorted, .block_size = sharing };
    }
};

/// All of `inner` if the indices are the same along it, and otherwise 1.
fn sharingColumns(work: Work) u32 {
    const layout, const inner = .{ &work.indices.layout, work.axis.inner };
    return if (layout.strides[layout.rank - 1] == 0 and layout.sizes[layout.rank - 1] % inner == 0) inner else 1;
}

fn rowsOf(work: Work) table.Rows {
    return .{ .rows = work.axis.outer * (work.axis.inner / sharingColumns(work)), .columns = work.axis.size };
}

fn keysOf(work: Work) radix.Keys {
    const inner = work.axis.inner;
    const lines = inner / sharingColumns(work);
    return .{ .indices = .{ .access = work.indices, .inner = inner, .lines = lines, .extent = work.extent } };
}

pub fn lower(launcher: *Launcher, work: Work) Error!void {
    const axis, const plan = .{ work.axis, Plan.of(launcher, work) };
    const blocks = divCeil(axis.inner, plan.block_size);
    var sorted: Address = .none;
    if (plan.method == .sorted) {
        sorted = .of(try radix.sort(launcher, rowsOf(work), keysOf(work), null));
        launcher.barrier();
    }
    const tile: ?radix.Tile = if (plan.method == .tiles) .of(launcher, axis.size) else null;
    // All the steps of a launch may hit one destination, so this bounds a thread's time.
    const bound: u32 = if (plan.method == .sorted and !launcher.traits.software) 1 << 19 else 1 << 14;
    const most_steps = if (tile) |each| each.size() else bound;
    var first: u32 = 0;
    while (first < axis.size) : (first += most_steps) {
        if (first > 0) launcher.barrier();
        const steps = @min(most_steps, axis.size - first);
        const thread_steps = if (plan.method == .elements or plan.method == .sorted) 1 else steps;
        const items = axis.outer * axis.inner * (steps / thread_steps);
        var spec = launcher.threadEach(items, thread_steps);
        if (plan.method == .search) spec.groups = axis.outer * blocks * plan.classes;
        if (tile) |each| spec.threads, spec.groups, spec.uses_subgroups = .{ each.threads, items, true };
        spec.accesses = &.{ work.indices, work.source };
        try launcher.launch(.scatter, spec, .{
            .dtype = work.out.dtype,
            .mode = work.mode,
            .method = plan.method,
            .index_rank = work.indices.layout.rank,
            .source_rank = work.source.layout.rank,
            .rounds = if (tile) |each| each.rounds else 1,
        }, .{
            .blocks = .of(blocks),
            .classes = .of(plan.classes),
            .block_size = .of(plan.block_size),
            .steps = .of(steps),
            .target = .of(work.out.region),
            .sorted = sorted,
            .fault = if (work.guarded) .fault else .none,
            .items = items,
            .size = axis.size,
            .inner = axis.inner,
            .extent = work.extent,
            .first_step = first,
            .end_step = first + steps,
            .guarded = work.guarded,
        });
    }
}
