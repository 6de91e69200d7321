//! Checks a node against its operands and works out its results. Once every node has passed, no
//! kernel can touch memory outside its values.

const std = @import("std");
const formats = @import("formats.zig");
const graphs = @import("graph.zig");
const table = @import("table.zig");
const failure = @import("../system/failure.zig");
const Error = failure.Error;
const Dtype = table.Dtype;
const Operand = graphs.Operand;
const Value = graphs.Value;
const limits = table.limits;

pub fn ensure(holds: bool, problem: []const u8) Error!void {
    if (!holds) return failure.fail(error.InvalidGraph, "invalid graph: {s}", .{problem});
}

/// Only as many as the primitive has are meaningful. Also marks the operands that are gathered from.
pub fn results(op: graphs.Op, dtype: Dtype, operands: []Operand, values: []const Value) Error![3]Value {
    if (table.Inputs.of(op, operands.len)) |inputs| {
        try ensure(operands.len == inputs.count, "a node has the wrong number of operands");
    }
    const count: u32 = switch (op) {
        .map => |map| count: {
            for (operands) |*operand| try ensure(operand.count() == map.count, "a map's operands differ in size");
            try program(map.instructions, dtype, operands, values);
            break :count try product(&.{map.count});
        },
        .assemble => |assemble| count: {
            try ensure(operands.len == assemble.places.len and operands.len > 0, "each part needs one place");
            var covered: u64 = 0;
            for (operands, assemble.places) |*part, *place| {
                try ensure(part.dtype == dtype and part.count() == place.count(), "a part does not fit its place");
                try ensure(place.fitsIn(assemble.count, 0), "a place leaves the result");
                covered += part.count();
            }
            try ensure(covered >= assemble.count, "the parts do not cover the result");
            break :count try product(&.{assemble.count});
        },
        .reduce => |reduce| count: {
            try sizes(operands, &.{try axisCount(reduce.axis)});
            const finds = reduce.kind == .arg_max or reduce.kind == .arg_min;
            try ensure(dtype.class() == if (finds) .i32 else operands[0].dtype.class(), "a reduction changes class");
            break :count try product(&.{ reduce.axis.outer, reduce.axis.inner });
        },
        .scan, .product_scan => |axis| count: {
            try sizes(operands, &.{try axisCount(axis)});
            try ensure(isWide(dtype) and operands[0].dtype == dtype, "a scan needs f32, i32 or i64");
            break :count operands[0].count();
        },
        .lattice => |lattice| count: {
            const axis = lattice.axis;
            try sizes(operands, &.{ try axisCount(axis), try product(&.{ axis.outer, axis.inner }) });
            try ensure(
                dtype == .f32 and operands[0].dtype == .f32 and operands[1].dtype == .f32,
                "a lattice needs f32",
            );
            break :count operands[0].count();
        },
        .factor => |f| count: {
            const m, const n = .{ f.shape.rows, f.shape.columns };
            const expected = [_]u32{ try product(&.{ f.batch, m, n }), try product(&.{ f.batch, m, f.sides }) };
            try sizes(operands, expected[0..if (f.kind == .solve or f.kind == .least_squares) 2 else 1]);
            try ensure(m == n or f.kind == .least_squares or f.kind == .qr or f.kind == .svd, "a matrix is not square");
            for (operands) |*operand| try ensure(operand.dtype == .f32 and dtype == .f32, "a factorisation needs f32");
            var total: u32 = 0;
            for (f.kind.parts(f.shape, f.sides)) |part| total +|= try product(&.{ f.batch, part.rows, part.columns });
            break :count try product(&.{total});
        },
        .fourier => |f| count: {
            const signal = try product(&.{ f.rows, f.length, if (f.real) 1 else 2 });
            const spectrum = try product(&.{ f.rows, if (f.real) f.length / 2 + 1 else f.length, 2 });
            try sizes(operands, &.{if (f.inverse) spectrum else signal});
            try ensure(f.length > 0 and dtype == .f32 and operands[0].dtype == .f32, "a transform needs f32");
            break :count if (f.inverse) signal else spectrum;
        },
        .top_k => |top| count: {
            try sizes(operands, &.{try product(&.{ top.shape.rows, top.shape.columns })});
            try ensure(
                isWide(operands[0].dtype) and dtype == .i32 and top.k <= top.shape.columns,
                "a top-k is malformed",
            );
            break :count try product(&.{ top.shape.rows, top.k });
        },
        .scatter => |scatter| count: {
            const total = try product(&.{ scatter.axis.outer, scatter.extent, scatter.axis.inner });
            try sizes(operands, &.{ total, try axisCount(scatter.axis), try axisCount(scatter.axis) });
            try ensure(
                operands[0].dtype == dtype and operands[1].dtype == .i32 and operands[2].dtype == dtype,
                "a scatter mixes dtypes",
            );
            try ensure(scatter.mode == .set or isWide(dtype), "a scatter combines only f32, i32 or i64");
            break :count total;
        },
        .matmul => try matmul(dtype, operands),
        .linear => |attributes| try linear(attributes, dtype, operands),
        .expert_grad => |e| count: {
            try rowsOfLinear(e.m, e.repeats, e.k, operands[0], operands[2..]);
            const expected = [_]u32{ operands[0].count(), try product(&.{ e.m, e.n }) };
            break :count try floats(dtype, operands[0..2], &expected, try product(&.{ e.experts, e.k, e.n }));
        },
        .dequantize => |stored| count: {
            const rows, const columns = .{ stored.shape.rows, stored.shape.columns };
            _ = try product(&.{ rows, columns });
            try sizes(operands[0..1], &.{try product(&.{ rows, try blockBytes(stored.format, columns) })});
            try ensure(dtype.class() == .f32 and operands[0].dtype == .u8, "blocks are u8, and hold floats");
            try ensure(operands.len == 1 or operands[1].dtype == .i32, "ids must be i32");
            break :count try product(&.{ if (operands.len == 1) rows else operands[1].count(), columns });
        },
        .quantize => |stored| count: {
            try ensure(dtype == .u8 and operands[0].dtype.class() == .f32, "blocks are u8, and hold floats");
            break :count try blockBytes(stored.format, operands[0].count());
        },
        .conv => |window| count: {
            const parts = try conv(window);
            break :count try floats(dtype, operands, &.{ parts.images, parts.kernel }, parts.output);
        },
        .conv_input_grad => |window| count: {
            const parts = try conv(window);
            break :count try floats(dtype, operands, &.{ parts.output, parts.kernel }, parts.images);
        },
        .conv_kernel_grad => |window| count: {
            const parts = try conv(window);
            break :count try floats(dtype, operands, &.{ parts.images, parts.output }, parts.kernel);
        },
        .byte_product => |window| try byteProduct(window, dtype, operands),
        .byte_pool => |window| count: {
            const images, const output = try windowCounts(window);
            try holding(&operands[0], .{ .dtype = dtype, .count = images });
            try ensure(isByte(dtype) and window.in_channels == window.out_channels, "a pool of bytes is malformed");
            break :count output;
        },
        .pool, .pool_grad => |pool| count: {
            try ensure(pool.window.in_channels == pool.window.out_channels, "pooling changes the channels");
            const images, const output = try windowCounts(pool.window);
            if (op == .pool) break :count try floats(dtype, operands, &.{images}, output);
            const expected = [_]u32{ output, images };
            break :count try floats(dtype, operands, expected[0..if (pool.kind == .max) 2 else 1], images);
        },
        inline .softmax_statistics, .norm_statistics => |rows, primitive| count: {
            try ensure(dtype == .f32, "statistics are f32");
            const planes = try product(&.{ if (primitive == .norm_statistics) 3 else 2, rows.shape.rows });
            const total = try product(&.{ rows.shape.rows, rows.shape.columns });
            break :count try floats(dtype, operands, &.{total}, planes);
        },
        inline .softmax, .softmax_grad, .norm, .norm_grad => |rows| count: {
            const total = try product(&.{ rows.shape.rows, rows.shape.columns });
            const expected = [_]u32{ total, total };
            break :count try floats(dtype, operands, expected[0..operands.len], total);
        },
        .attention, .attention_grad => |options| {
            return attention(&.{ .op = op, .operands = operands, .result = 0 }, options, dtype);
        },
        .loop => unreachable,
    };
    return @splat(.{ .dtype = dtype, .count = count });
}

/// `results` for a loop, which has as many as its body has outputs.
pub fn loop(node: *const graphs.Node, into: []Value) Error!void {
    const of, const body = .{ node.op.loop, node.body.? };
    const carries = of.entries.len;
    try ensure(of.steps > 0 and body.feed_count == 0 and body.writes.len == 0, "a loop is malformed");
    try ensure(body.input_count == node.operands.len, "a loop has the wrong number of operands");
    try ensure(@min(node.operands.len, into.len) >= @max(carries, 1), "a loop has too few operands or results");
    for (node.operands, body.values[0..body.input_count], 0..) |*operand, input, index| {
        const view, const count = .{ &operand.view, @max(input.count, 1) };
        if (index < carries) {
            try holding(operand, .{ .dtype = input.dtype, .count = count });
            try holding(&body.outputs[index], input);
            try ensure(of.entries[index] >= 2, "a carry would be overwritten while it is read");
            continue;
        }
        try ensure(operand.source == .value and operand.dtype == input.dtype, "a loop's operand is no fit value");
        const unit: i32 = @intCast(limits.step_alignment / input.dtype.size());
        const has_steps = view.rank == 2 and view.sizes[0] == of.steps and @rem(view.strides[0], unit) == 0;
        const is_aligned = (view.rank == 1 or has_steps) and @rem(@as(i64, view.start), unit) == 0;
        try ensure(is_aligned, "a loop's steps are not aligned");
        const last = view.rank - 1;
        try ensure(view.sizes[last] == count and view.strides[last] == 1, "a loop's step is not dense");
    }
    for (into, body.outputs, 0..) |*result, *output, index| {
        const entries = if (index < carries) of.entries[index] else of.steps;
        result.* = .{ .dtype = output.dtype, .count = try product(&.{ entries, output.asValue().pitch() }) };
    }
}

fn isWide(dtype: Dtype) bool {
    return dtype.size() >= 4;
}

fn isByte(dtype: Dtype) bool {
    return dtype == .i8 or dtype == .u8;
}

fn product(factors: []const u32) Error!u32 {
    var total: u64 = 1;
    for (factors) |factor| total *|= factor;
    try ensure(total <= limits.elements, "a value has too many elements");
    return @intCast(total);
}

fn axisCount(axis: table.Axis) Error!u32 {
    return product(&.{ axis.outer, axis.size, axis.inner });
}

fn sizes(operands: []const Operand, expected: []const u32) Error!void {
    try ensure(operands.len == expected.len, "a node has the wrong number of operands");
    for (operands, expected) |*operand, count| try ensure(operand.count() == count, "an operand has the wrong size");
}

fn floats(dtype: Dtype, operands: []const Operand, expected: []const u32, count: u32) Error!u32 {
    try sizes(operands, expected);
    try ensure(dtype.class() == .f32, "a float primitive gives integers");
    for (operands) |*operand| try ensure(operand.dtype.class() == .f32, "a float primitive is given integers");
    return count;
}

fn matmul(dtype: Dtype, operands: []const Operand) Error!u32 {
    const a = &operands[0].view;
    const b = &operands[1].view;
    try ensure(a.rank >= 2 and a.rank == b.rank, "a matmul's operands differ in rank");
    const row = a.rank - 2;
    try ensure(
        std.mem.eql(u32, a.sizes[0..row], b.sizes[0..row]) and a.sizes[row + 1] == b.sizes[row],
        "a matmul's sizes differ",
    );
    var shape = a.sizes;
    shape[row + 1] = b.sizes[row + 1];
    return floats(dtype, operands, &.{ operands[0].count(), operands[1].count() }, try product(shape[0..a.rank]));
}

fn blockBytes(format: table.Format, weights: u32) Error!u32 {
    const block = formats.blockOf(format);
    try ensure(weights % block.weights == 0, "a row is not a whole number of blocks");
    return product(&.{ weights / block.weights, block.bytes });
}

fn rowsOfLinear(m: u32, repeats: u32, k: u32, x: Operand, ids: []const Operand) Error!void {
    try ensure(repeats > 0 and m % repeats == 0, "rows are not repeated evenly");
    try sizes(&.{x}, &.{try product(&.{ m / repeats, k })});
    if (ids.len == 0) return ensure(repeats == 1, "rows are repeated only for experts");
    try ensure(ids[0].dtype == .i32 and ids[0].count() == m, "each row needs one i32 id");
}

fn linear(of: @FieldType(graphs.Op, "linear"), dtype: Dtype, operands: []const Operand) Error!u32 {
    const weights = &operands[1];
    try ensure(weights.view.rank == 3, "weights must be a stack of matrices");
    const experts, const lines, var length = weights.view.sizes[0..3].*;
    if (of.format) |format| {
        const block = formats.blockOf(format);
        const is_whole = weights.view.start == 0 and weights.view.merged().isContiguous();
        try ensure(weights.dtype == .u8 and is_whole and length % block.bytes == 0, "weights are not rows of blocks");
        length = try product(&.{ length / block.bytes, block.weights });
        _ = try product(&.{ experts, lines, length });
    } else {
        const is_plain = weights.dtype.class() == .f32 and !of.transposed;
        try ensure(is_plain and operands.len == 3, "weights without a format must be float experts");
    }
    const k, const n = if (of.transposed) .{ length, lines } else .{ lines, length };
    try rowsOfLinear(of.m, of.repeats, k, operands[0], operands[2..]);
    return floats(dtype, operands[0..1], &.{operands[0].count()}, try product(&.{ of.m, n }));
}

/// The elements of the images and of the output.
fn windowCounts(w: table.Window) Error![2]u32 {
    const axes = [2][6]u64{
        .{ w.in_h, w.out_h, w.kernel_h, w.stride_h, w.dilation_h, w.pad_top },
        .{ w.in_w, w.out_w, w.kernel_w, w.stride_w, w.dilation_w, w.pad_left },
    };
    for (axes) |axis| {
        const in, const out, const kernel, const stride, const dilation, const pad = axis;
        try ensure(kernel > 0 and stride > 0 and dilation > 0, "a window has an empty step");
        // Kernels work out coordinates in i32.
        try ensure(
            in +| @max(out, 1) *| stride +| kernel *| dilation +| pad <= limits.elements,
            "a window reaches too far",
        );
    }
    _ = try product(&.{ w.kernel_h, w.kernel_w });
    return .{
        try product(&.{ w.batch, w.in_h, w.in_w, w.in_channels }),
        try product(&.{ w.batch, w.out_h, w.out_w, w.out_channels }),
    };
}

fn conv(w: table.Window) Error!struct { images: u32, kernel: u32, output: u32 } {
    try ensure(
        w.groups > 0 and w.in_channels % w.groups == 0 and w.out_channels % w.groups == 0,
        "groups do not divide the channels",
    );
    const images, const output = try windowCounts(w);
    return .{
        .images = images,
        .output = output,
        .kernel = try product(&.{ w.kernel_h, w.kernel_w, w.in_channels / w.groups, w.out_channels }),
    };
}

fn byteProduct(w: table.Window, dtype: Dtype, operands: []const Operand) Error!u32 {
    const parts = try conv(w);
    const x, const weights, const zeros = .{ &operands[0], &operands[1], &operands[2] };
    const shape = [_]u32{ w.kernel_h, w.kernel_w, w.in_channels / w.groups, w.out_channels };
    const fits = weights.view.rank == 5 and std.mem.eql(u32, weights.view.sizes[1..5], &shape);
    try ensure(fits and isByte(weights.dtype), "weights of bytes do not fit their window");
    const entries = weights.view.sizes[0];
    try ensure(entries == 1 or (entries == w.batch and w.groups == 1), "weights of bytes do not fit the batch");
    try holding(zeros, .{ .dtype = weights.dtype, .count = if (zeros.count() == 1) 1 else w.out_channels });
    if (operands.len == 3) {
        try ensure(w.isPointwise() and w.groups == 1 and entries == 1, "floats meet bytes only in a plain product");
        return floats(dtype, operands[0..1], &.{parts.images}, parts.output);
    }
    try sizes(operands[0..1], &.{parts.images});
    try holding(&operands[3], .{ .dtype = x.dtype, .count = 1 });
    try ensure(isByte(x.dtype) and dtype == .i32, "a product of bytes gives i32");
    return parts.output;
}

fn attention(node: *const graphs.Node, options: table.Attention, dtype: Dtype) Error![3]Value {
    const q, const k, const v = node.operands[0..3].*;
    for (node.operands[0..3]) |*operand| {
        const is_float = operand.dtype.class() == .f32;
        try ensure(is_float and operand.view.rank == 4 and operand.count() > 0, "attention needs floats on four axes");
        try ensure(operand.view.sizes[3] <= limits.attention_width, "attention's heads are too wide");
    }
    const batch, const heads, const queries, const width = q.view.sizes[0..4].*;
    const kv_heads, const keys, const value_width = v.view.sizes[1..4].*;
    const entries = if (options.has_starts and v.view.sizes[0] == 1) 1 else batch;
    const keys_fit = std.mem.eql(u32, k.view.sizes[0..4], &.{ entries, kv_heads, keys, width });
    try ensure(!options.has_starts or (options.has_lengths and node.op == .attention), "starts are out of place");
    try ensure(keys_fit and v.view.sizes[0] == entries and heads % kv_heads == 0, "attention's shapes differ");
    const dtypes_fit = q.dtype == dtype and k.dtype == v.dtype and (k.dtype == dtype or dtype == .f32);
    try ensure(dtypes_fit, "attention mixes dtypes");
    try ensure(options.softcap >= 0 and options.dropout >= 0 and options.dropout <= 1, "an option is out of range");

    const rows = q.count() / width;
    var planes: u32 = 1;
    if (node.named("mask")) |mask| {
        try ensure(
            (mask.dtype == .f32 or mask.dtype == .bool) and mask.view.rank == 4,
            "a mask must be f32 or bool, of rank 4",
        );
        for (mask.view.sizes[0..4], [_]u32{ batch, heads, queries, keys }) |size, full| {
            try ensure(size == full or size == 1, "a mask does not broadcast to the scores");
        }
        if (mask.dtype == .f32) planes = 2;
    }
    if (node.named("lengths")) |lengths| try holding(lengths, .{ .dtype = .i32, .count = batch });
    if (node.named("starts")) |starts| try holding(starts, .{ .dtype = .i32, .count = batch });
    if (node.named("seeds")) |seeds| try holding(seeds, .{ .dtype = .i32, .count = rows });
    const out: Value = .{ .dtype = dtype, .count = try product(&.{ rows, value_width }) };
    const log_sums: Value = .{ .dtype = .f32, .count = try product(&.{ rows, planes }) };
    if (node.op == .attention) return .{ out, log_sums, out };
    for (node.operands[3..6], [_]Value{ out, log_sums, out }) |*operand, expected| try holding(operand, expected);
    var grads: [3]Value = undefined;
    for (&grads, node.operands[0..3]) |*grad, *operand| grad.* = .{ .dtype = operand.dtype, .count = operand.count() };
    return grads;
}

fn holding(operand: *const Operand, expected: Value) Error!void {
    const fits = operand.dtype == expected.dtype and operand.count() == expected.count;
    try ensure(fits, "an operand has the wrong size or dtype");
}

fn program(
    instructions: []const table.Instruction,
    dtype: Dtype,
    operands: []Operand,
    values: []const Value,
) Error!void {
    // A fused program needs room for a `narrow` after each operand and after the result.
    try ensure(
        instructions.len > 0 and instructions.len + operands.len + 2 <= limits.instructions,
        "a program is empty or too long",
    );
    try ensure(operands.len <= limits.loads, "a program has too many operands");
    for (instructions, 0..) |*instruction, register| {
        var classes: [3]table.Class = undefined;
        for (instruction.operands(), 0..) |source, i| {
            try ensure(source < register, "an instruction reads a later register");
            classes[i] = instructions[source].class;
        }
        if (instruction.opcode == .load or instruction.opcode == .gather) {
            const index: u32 = @truncate(instruction.imm);
            try ensure(
                index < operands.len and operands[index].dtype.class() == instruction.class,
                "a load names no operand of its class",
            );
            if (instruction.opcode == .gather) {
                try gather(instruction, instructions[instruction.a], &operands[index], values);
            }
        }
        try ensure(isWellTyped(instruction, classes), "an instruction has the wrong classes");
    }
    try ensure(instructions[instructions.len - 1].class == dtype.class(), "a program's result has the wrong class");
}

fn gather(
    instruction: *const table.Instruction,
    index: table.Instruction,
    operand: *Operand,
    values: []const Value,
) Error!void {
    const step: i32 = @bitCast(@as(u32, @intCast(instruction.imm >> 32)));
    try ensure(index.opcode == .bound and (operand.gather_step orelse step) == step, "a gather's index is not bounded");
    try ensure(index.imm > 0 or operand.count() == 0, "a gather reads from an empty axis");
    const elements = if (operand.value()) |id| values[id].count else 1;
    try ensure(operand.view.fitsIn(elements, @as(i64, @intCast(index.imm -| 1)) * step), "a gather leaves its value");
    operand.gather_step = step;
}

fn isWellTyped(instruction: *const table.Instruction, of: [3]table.Class) bool {
    const class = instruction.class;
    return switch (instruction.opcode.form()) {
        .source => instruction.opcode != .result and (instruction.opcode != .position or class == .i32),
        .arithmetic => of[0] == class and of[1] == class,
        .float_binary => class == .f32 and of[0] == class and of[1] == class,
        .bitwise => class != .f32 and of[0] == class and of[1] == class,
        .comparison => class == .i32 and of[0] == of[1],
        .sign => of[0] == class,
        .float_unary => class == .f32 and of[0] == class,
        .special => switch (instruction.opcode) {
            .bound => class == .i32 and of[0] != .f32 and instruction.imm <= limits.elements,
            .gather => true,
            .convert => of[0] != class,
            .bitcast => of[0] != class and of[0] != .i64 and class != .i64,
            .narrow => of[0] == class and instruction.imm < std.enums.values(Dtype).len and
                std.enums.values(Dtype)[@intCast(instruction.imm)].class() == class,
            .random => class == .f32 and of[0] == .i32 and of[1] == .i32 and of[2] == .i32,
            .select => of[0] == .i32 and of[1] == class and of[2] == class,
            else => unreachable,
        },
    };
}
