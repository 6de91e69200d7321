//! Describes a plan's kernels as JSON, for `explain()`.

const std = @import("std");
const cost = @import("cost.zig");
const kernel = @import("kernel.zig");
const Writer = std.Io.Writer;

pub fn write(out: *Writer, plan: *const kernel.Plan, nanoseconds: []const u64) Writer.Error!void {
    try out.print("{{\"arenaBytes\":{d},\"kernels\":[", .{plan.arenaBytes()});
    for (plan.kernels, nanoseconds, 0..) |*each, time, index| {
        if (index > 0) try out.writeByte(',');
        try out.print("{{\"op\":\"{t}\",\"size\":\"", .{each.work});
        try writeSize(out, each);
        try out.writeAll("\",\"fused\":\"");
        if (each.work == .loop) for (each.work.loop.body.kernels) |*inner| try out.print("{t} ", .{inner.work});
        try writeOpcodes(out, each.prologue());
        try writeOpcodes(out, each.epilogue);
        const figures = .{ cost.flops(each), cost.traffic(each), time };
        try out.print("\",\"flops\":{d},\"bytes\":{d},\"nanoseconds\":{d}}}", figures);
    }
    try out.writeAll("]}");
}

fn writeOpcodes(out: *Writer, program: kernel.Program) Writer.Error!void {
    for (program.instructions) |instruction| {
        if (instruction.opcode.form() != .source) try out.print("{t} ", .{instruction.opcode});
    }
}

fn writeSize(out: *Writer, each: *const kernel.Kernel) Writer.Error!void {
    switch (each.work) {
        .top_k => |top| try out.print("{d}x{d} k{d}", .{ top.shape.rows, top.shape.columns, top.k }),
        .matmul => |mm| {
            if (mm.batch > 1) try out.print("{d} of ", .{mm.batch});
            const a = if (mm.a.column_stride == 1) "" else "T";
            const b = if (mm.b.column_stride == 1) "" else "T";
            try out.print("{d}x{d}{s} by {d}x{d}{s}", .{ mm.m, mm.k, a, mm.k, mm.n, b });
        },
        inline .linear, .expert_grad => |work| {
            try out.print("{d}x{d} by {d}x{d}", .{ work.m, work.k, work.k, work.n });
            if (work.experts > 1) try out.print(" of {d}", .{work.experts});
            if (each.work == .linear and each.work.linear.weights == .blocks) {
                try out.print(" in {t}", .{each.work.linear.weights.blocks.format});
            }
        },
        inline .conv, .conv_input_grad, .conv_kernel_grad, .byte_product => |conv| try writeWindow(out, conv.window),
        .attention => |forward| try writeAttention(out, forward),
        .attention_grad => |backward| try writeAttention(out, backward.forward),
        .loop => |loop| try out.print("{d} steps of {d} kernels", .{ loop.steps, loop.body.kernels.len }),
        .assemble => unreachable,
        inline else => |work| try writeAttributes(out, work, each.epilogue.count),
    }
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

fn writeAttention(out: *Writer, a: kernel.Attention) Writer.Error!void {
    try out.print("{d}x{d} of {d}x{d}x{d}", .{ a.batch, a.heads, a.queries, a.keys, a.width });
}
