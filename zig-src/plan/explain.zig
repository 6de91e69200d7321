//! Describes a plan's kernels as JSON, for `explain()`.

const std = @import("std");
const kernel = @import("kernel.zig");
const Writer = std.Io.Writer;

pub fn write(out: *Writer, plan: *const kernel.Plan, nanoseconds: []const u64) Writer.Error!void {
    try out.print("{{\"arenaBytes\":{d},\"kernels\":[", .{plan.arenaBytes()});
    for (plan.kernels, nanoseconds, 0..) |*each, time, index| {
        if (index > 0) try out.writeByte(',');
        try out.print("{{\"op\":\"{t}\",\"size\":\"", .{each.work});
        const flops = try writeSize(out, each);
        try out.writeAll("\",\"fused\":\"");
        if (each.work == .loop) for (each.work.loop.body.kernels) |*inner| try out.print("{t} ", .{inner.work});
        try writeOpcodes(out, each.prologue());
        try writeOpcodes(out, each.epilogue);
        try out.print("\",\"flops\":{d},\"bytes\":{d},\"nanoseconds\":{d}}}", .{ flops, traffic(each), time });
    }
    try out.writeAll("]}");
}

fn writeOpcodes(out: *Writer, program: kernel.Program) Writer.Error!void {
    for (program.instructions) |instruction| {
        if (instruction.opcode.form() != .source) try out.print("{t} ", .{instruction.opcode});
    }
}

/// The least memory that it must move: each region once.
fn traffic(each: *const kernel.Kernel) u64 {
    var bytes: u64 = 0;
    for (each.reads) |region| bytes += region.bytes;
    for (each.writes) |region| bytes += region.bytes;
    return bytes - each.scratch.bytes;
}

fn product(factors: []const u32) f64 {
    var total: f64 = 1;
    for (factors) |factor| total *= @floatFromInt(factor);
    return total;
}

/// Returns the multiplies and adds of the direct method, or 0 where memory is the limit.
fn writeSize(out: *Writer, each: *const kernel.Kernel) Writer.Error!f64 {
    switch (each.work) {
        .top_k => |top| try out.print("{d}x{d} k{d}", .{ top.shape.rows, top.shape.columns, top.k }),
        .matmul => |mm| {
            if (mm.batch > 1) try out.print("{d} of ", .{mm.batch});
            const a = if (mm.a.column_stride == 1) "" else "T";
            const b = if (mm.b.column_stride == 1) "" else "T";
            try out.print("{d}x{d}{s} by {d}x{d}{s}", .{ mm.m, mm.k, a, mm.k, mm.n, b });
            return product(&.{ 2, mm.batch, mm.m, mm.n, mm.k });
        },
        inline .linear, .expert_grad => |work| {
            try out.print("{d}x{d} by {d}x{d}", .{ work.m, work.k, work.k, work.n });
            if (work.experts > 1) try out.print(" of {d}", .{work.experts});
            if (each.work == .linear and each.work.linear.weights == .blocks) {
                try out.print(" in {t}", .{each.work.linear.weights.blocks.format});
            }
            return product(&.{ 2, work.m, work.n, work.k });
        },
        inline .conv, .conv_input_grad, .conv_kernel_grad, .byte_product => |conv| {
            const w = conv.window;
            try writeWindow(out, w);
            return product(&.{
                2, w.batch, w.out_h, w.out_w, w.out_channels, w.kernel_h, w.kernel_w, w.in_channels / w.groups,
            });
        },
        .attention => |forward| return writeAttention(out, forward, 2),
        .attention_grad => |backward| return writeAttention(out, backward.forward, 5),
        .loop => |loop| {
            try out.print("{d} steps of {d} kernels", .{ loop.steps, loop.body.kernels.len });
            var unseen: Writer.Discarding = .init(&.{});
            var flops: f64 = 0;
            for (loop.body.kernels) |*inner| flops += try writeSize(&unseen.writer, inner);
            return flops * product(&.{loop.steps});
        },
        .assemble => unreachable,
        inline else => |work| try writeAttributes(out, work, each.epilogue.count),
    }
    return 0;
}

/// The size that the attributes give, or else the count of results.
fn writeAttributes(out: *Writer, work: anytype, results: u32) Writer.Error!void {
    const Work = if (@TypeOf(work) == void) struct {} else @TypeOf(work);
    if (@hasField(Work, "axis")) return out.print("{d}x{d}x{d}", .{ work.axis.outer, work.axis.size, work.axis.inner });
    if (@hasField(Work, "shape")) return out.print("{d}x{d}", .{ work.shape.rows, work.shape.columns });
    if (@hasField(Work, "window")) return writeWindow(out, work.window);
    return out.print("{d}", .{results});
}

fn writeWindow(out: *Writer, w: @FieldType(kernel.Conv, "window")) Writer.Error!void {
    try out.print("{d}x{d}x{d}x{d} to {d}x{d}x{d} by {d}x{d}", .{
        w.batch, w.in_h, w.in_w, w.in_channels, w.out_h, w.out_w, w.out_channels, w.kernel_h, w.kernel_w,
    });
}

fn writeAttention(out: *Writer, a: kernel.Attention, products: u32) Writer.Error!f64 {
    try out.print("{d}x{d} of {d}x{d}x{d}", .{ a.batch, a.heads, a.queries, a.keys, a.width });
    return product(&.{
        if (a.causal and a.queries == a.keys) 1 else 2, products, a.batch, a.heads, a.queries, a.keys, a.width,
    });
}
