//! Turns a node's operands into the fields of its kernel, and records what the kernel touches.

const std = @import("std");
const table = @import("../graph/table.zig");
const graphs = @import("../graph/graph.zig");
const kernel = @import("kernel.zig");
const Draft = @import("draft.zig").Draft;
const Operand = graphs.Operand;
const Region = kernel.Region;
const Error = std.mem.Allocator.Error;

pub const fault: Region = .{ .slot = kernel.slots.fault, .offset = 0, .bytes = @sizeOf(table.Fault) };

/// Builds one kernel. Its memory belongs to the plan.
pub const Builder = struct {
    allocator: std.mem.Allocator,
    graph: *const graphs.Graph,
    /// Where each value lives.
    regions: []const Region,
    /// What computes the node's last operand, if that is not in memory.
    prologue: ?kernel.Program = null,
    reads: Regions = .{},
    writes: Regions = .{},

    /// Each once, which bounds them by two programs and a primitive's own operands.
    const Regions = struct {
        items: [2 * table.limits.loads + 16]Region = undefined,
        count: usize = 0,

        fn add(regions: *Regions, region: Region) void {
            for (regions.items[0..regions.count]) |known| if (std.meta.eql(known, region)) return;
            regions.items[regions.count] = region;
            regions.count += 1;
        }
    };

    /// Those that the kernel reads, and those that it writes.
    pub fn regionsTouched(builder: *const Builder) Error![2][]const Region {
        const reads = builder.reads.items[0..builder.reads.count];
        const writes = builder.writes.items[0..builder.writes.count];
        const both = try std.mem.concat(builder.allocator, Region, &.{ reads, writes });
        return .{ both[0..reads.len], both[reads.len..] };
    }

    fn read(builder: *Builder, region: Region) Error!Region {
        builder.reads.add(region);
        return region;
    }

    pub fn write(builder: *Builder, region: Region) Error!Region {
        builder.writes.add(region);
        if (builder.isState(region)) _ = try builder.read(fault);
        return region;
    }

    pub fn isState(builder: *const Builder, region: Region) bool {
        return region.slot >= kernel.slots.first_input and
            region.slot - kernel.slots.first_input < builder.graph.input_count;
    }

    fn access(builder: *Builder, operand: *const Operand) Error!kernel.Access {
        const layout = operand.view.merged();
        if (operand.source == .feed) return .{
            .region = .{ .slot = kernel.slots.feeds, .offset = @as(u64, operand.source.feed) * 8, .bytes = 8 },
            .dtype = switch (operand.dtype.class()) {
                inline else => |class| @field(@TypeOf(operand.dtype), @tagName(class)),
            },
            .layout = layout,
        };
        const region = try builder.read(builder.regions[operand.source.value]);
        return .{
            .region = region,
            .dtype = operand.dtype,
            .layout = layout,
            .gather_step = operand.gather_step orelse 0,
        };
    }

    /// `place` is the part of the value that is written.
    pub fn store(builder: *Builder, register: u8, value: graphs.ValueId, place: kernel.Layout) Error!kernel.Store {
        const whole = builder.regions[value];
        const dtype = builder.graph.values[value].dtype;
        const layout = place.merged();
        // The parts of a concatenation along the first axis need no barriers between them.
        _ = try builder.write(if (layout.isContiguous()) part(whole, layout, dtype.size()) else whole);
        return .{
            .register = register,
            .to = .{ .region = whole, .dtype = dtype, .layout = layout },
            .guarded = builder.isState(whole),
        };
    }

    /// A store that the i32 register `index` moves along the scatter's axis.
    pub fn indexedStore(
        builder: *Builder,
        register: u8,
        scatter: *const graphs.Node,
        place: kernel.Layout,
        index: u8,
    ) Error!kernel.Store {
        const anywhere: kernel.Layout = .contiguous(builder.graph.values[scatter.result].count);
        var built = try builder.store(register, scatter.result, anywhere);
        built.to.layout = place.merged();
        built.to.gather_step = @intCast(scatter.op.scatter.axis.inner);
        built.index = .{ .register = index, .extent = scatter.op.scatter.extent };
        return built;
    }

    pub fn program(
        builder: *Builder,
        draft: *const Draft,
        count: u32,
        stores: []const kernel.Store,
    ) Error!kernel.Program {
        const loads = try builder.allocator.alloc(kernel.Access, draft.load_count);
        for (loads, draft.loads[0..draft.load_count]) |*load, *operand| load.* = try builder.access(operand);
        const built: kernel.Program = .{
            .count = count,
            .instructions = try builder.allocator.dupe(
                @TypeOf(draft.instructions[0]),
                draft.instructions[0..draft.instruction_count],
            ),
            .loads = loads,
            .stores = try builder.allocator.dupe(kernel.Store, stores),
        };
        if (built.raisesFault()) _ = try builder.write(fault);
        return built;
    }

    fn dense(builder: *Builder, operand: *const Operand) Error!kernel.Dense {
        const region = part(builder.regions[operand.source.value], operand.view, operand.dtype.size());
        return .{ .region = try builder.read(region), .dtype = operand.dtype };
    }

    fn result(builder: *Builder, value: graphs.ValueId) Error!kernel.Dense {
        return .{ .region = try builder.write(builder.regions[value]), .dtype = builder.graph.values[value].dtype };
    }

    fn matrices(builder: *Builder, operand: *const Operand) Error!kernel.Matrices {
        const view = &operand.view;
        const row = view.rank - 2;
        var batches = view.*;
        batches.rank = row;
        // The stride of an axis of size 1 is free to choose: make it look row-major, or else column-major.
        var row_stride = view.strides[row];
        var column_stride = view.strides[row + 1];
        if (view.sizes[row + 1] == 1) column_stride = 1;
        if (view.sizes[row] == 1) row_stride = if (column_stride == 1) @intCast(view.sizes[row + 1]) else 1;
        return .{
            .region = try builder.read(builder.regions[operand.source.value]),
            .dtype = operand.dtype,
            .batches = batches.merged(),
            .row_stride = row_stride,
            .column_stride = column_stride,
        };
    }

    fn linear(builder: *Builder, node: *const graphs.Node) Error!kernel.Linear {
        const of = node.op.linear;
        const x, const weights = .{ &node.operands[0], &node.operands[1] };
        const stack = try builder.matrices(weights);
        return .{
            .m = of.m,
            .n = builder.graph.values[node.result].count / of.m,
            .k = x.count() / (of.m / of.repeats),
            .repeats = of.repeats,
            .experts = weights.view.sizes[0],
            .x = try builder.dense(x),
            .ids = if (node.operands.len > 2) try builder.dense(&node.operands[2]) else null,
            .weights = if (of.format) |format|
                .{ .blocks = .{ .region = stack.region, .format = format, .along_k = of.transposed } }
            else
                .{ .floats = stack },
        };
    }

    fn heads(builder: *Builder, operand: *const Operand) Error!kernel.Heads {
        const region = try builder.read(builder.regions[operand.source.value]);
        var strides = operand.view.strides[0..4].*;
        if (operand.view.sizes[0] == 1) strides[0] = 0;
        return .{ .region = region, .dtype = operand.dtype, .start = operand.view.start, .strides = strides };
    }

    fn mask(builder: *Builder, operand: *const Operand) Error!kernel.Heads {
        var broadcast = try builder.heads(operand);
        for (&broadcast.strides, operand.view.sizes[0..4]) |*stride, size| {
            if (size == 1) stride.* = 0;
        }
        return broadcast;
    }

    fn attention(builder: *Builder, node: *const graphs.Node, options: table.Attention) Error!kernel.Attention {
        const x = node.operands;
        const forward = node.op == .attention;
        return .{
            .batch = x[0].view.sizes[0],
            .heads = x[0].view.sizes[1],
            .kv_heads = x[1].view.sizes[1],
            .queries = x[0].view.sizes[2],
            .keys = x[1].view.sizes[2],
            .width = x[0].view.sizes[3],
            .value_width = x[2].view.sizes[3],
            .scale = options.scale,
            .causal = options.causal,
            .window = options.window,
            .softcap = options.softcap,
            .dropout = options.dropout,
            .q = try builder.heads(&x[0]),
            .k = try builder.heads(&x[1]),
            .v = try builder.heads(&x[2]),
            .mask = if (node.named("mask")) |given| try builder.mask(given) else null,
            .lengths = if (node.named("lengths")) |given| try builder.dense(given) else null,
            .starts = if (node.named("starts")) |given| try builder.dense(given) else null,
            .seeds = if (node.named("seeds")) |given| try builder.dense(given) else null,
            .out = if (forward) try builder.result(node.result) else try builder.dense(&x[3]),
            .log_sums = if (forward) try builder.result(node.result + 1) else try builder.dense(&x[4]),
        };
    }

    /// For every primitive but those made of programs or of a plan: map, assemble, reduce and loop.
    pub fn work(builder: *Builder, node: *const graphs.Node) Error!kernel.Work {
        switch (node.op) {
            .map, .assemble, .reduce, .loop => unreachable,
            inline else => |attributes, primitive| {
                const built = if (@hasDecl(kernel.strided_work, @tagName(primitive)))
                    try builder.stridedWork(primitive, attributes, node)
                else
                    try builder.denseWork(primitive, attributes, node);
                return @unionInit(kernel.Work, @tagName(primitive), built);
            },
        }
    }

    fn denseWork(
        builder: *Builder,
        comptime primitive: table.Primitive,
        attributes: anytype,
        node: *const graphs.Node,
    ) Error!kernel.WorkOf(primitive) {
        const entry = comptime table.entryOf(primitive);
        var built: kernel.WorkOf(primitive) = undefined;
        if (node.raisesFault()) _ = try builder.write(fault);
        if (comptime kernel.attributesField(entry.Attributes)) |name| {
            @field(built, name) = attributes;
        } else inline for (@typeInfo(entry.Attributes).@"struct".field_names) |name| {
            @field(built, name) = @field(attributes, name);
        }
        inline for (entry.operands.?) |operand| {
            const given = node.named(operand.name);
            @field(built, operand.name) = if (operand.form == .computable)
                if (builder.prologue) |computed| .{ .prologue = computed } else .{ .dense = try builder.dense(given.?) }
            else if (operand.optional and given == null) null else try builder.dense(given.?);
        }
        inline for (entry.results, 0..) |name, index| {
            @field(built, name) = try builder.result(node.result + @as(u32, index));
        }
        return built;
    }

    fn stridedWork(
        builder: *Builder,
        comptime primitive: table.Primitive,
        attributes: anytype,
        node: *const graphs.Node,
    ) Error!kernel.WorkOf(primitive) {
        const x = node.operands;
        switch (@field(std.meta.DeclEnum(kernel.strided_work), @tagName(primitive))) {
            .map, .assemble, .reduce, .loop => unreachable,
            .scatter => return .{
                .mode = attributes.mode,
                .axis = attributes.axis,
                .extent = attributes.extent,
                .indices = try builder.access(&x[1]),
                .source = try builder.access(&x[2]),
                .out = try builder.result(node.result),
                .guarded = builder.isState(try builder.read(builder.regions[node.result])),
            },
            .matmul => {
                const m, const k = x[0].view.sizes[x[0].view.rank - 2 ..][0..2].*;
                return .{
                    .batch = x[0].count() / m / k,
                    .m = m,
                    .n = x[1].view.sizes[x[1].view.rank - 1],
                    .k = k,
                    .a = try builder.matrices(&x[0]),
                    .b = try builder.matrices(&x[1]),
                };
            },
            .linear => return builder.linear(node),
            .byte_product => {
                var weights = try builder.access(&x[1]);
                weights.layout = x[1].view;
                return .{
                    .window = attributes,
                    .x = try builder.dense(&x[0]),
                    .weights = weights,
                    .weights_zero = try builder.dense(&x[2]),
                    .x_zero = if (node.named("x_zero")) |given| try builder.dense(given) else null,
                };
            },
            .attention => return builder.attention(node, attributes),
            .attention_grad => return .{
                .forward = try builder.attention(node, attributes),
                .grad = try builder.dense(&x[5]),
                .dq = try builder.result(node.result),
                .dk = try builder.result(node.result + 1),
                .dv = try builder.result(node.result + 2),
            },
        }
    }
};

/// The bytes under a contiguous view.
fn part(whole: Region, view: kernel.Layout, element_bytes: u64) Region {
    return .{
        .slot = whole.slot,
        .offset = whole.offset + view.start * element_bytes,
        .bytes = view.count() * element_bytes,
    };
}
