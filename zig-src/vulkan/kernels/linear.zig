//! Products with quantised weights or with experts. A few rows stream the weights, and more take the tiled product.

const std = @import("std");
const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const blocks = @import("blocks.zig");
const matmul = @import("matmul.zig");
const matvec = @import("matvec.zig");
const product = @import("product.zig");
const reduce = @import("reduce.zig");
const Choices = @import("routing.zig").Choices;
const Launcher = @import("../launcher.zig").Launcher;
const ceilPowerOfTwo = @import("../sizes.zig").ceilPowerOfTwo;
const divCeil = @import("../sizes.zig").divCeil;
const elementCost = @import("../sizes.zig").elementCost;
const linear = @import("../buffer.zig").linear;

/// Null unless matvec.zig is to run it.
pub fn streamed(launcher: *const Launcher, work: kernel.Linear) ?matvec.Work {
    const stream: matvec.Work = .{
        .m = work.m,
        .n = work.n,
        .k = work.k,
        .x = rows(work.x, work.k, true),
        .weights = weightsOf(work),
        .choices = if (work.ids) |ids| choicesOf(work, ids) else null,
    };
    return if (matvec.suits(launcher, stream)) stream else null;
}

pub fn lower(launcher: *Launcher, work: kernel.Linear, epilogue: kernel.Program) Error!void {
    if (streamed(launcher, work)) |stream| return matvec.lower(launcher, stream, epilogue);
    const choices: ?Choices = if (work.ids) |ids| choicesOf(work, ids) else null;
    const x = rows(work.x, work.k, true);
    const weights = weightsOf(work);
    const has_room = @as(u64, work.m) * work.n * work.k <= table.limits.elements;
    if (work.weights == .floats and work.m <= work.experts and has_room) {
        return rowByRow(launcher, work, weights.along_k, epilogue);
    }
    var tiled: product.Product = .{
        .shape = .{ .batch = 1, .m = work.m, .n = work.n, .k = work.k },
        .a = x,
        .b = weights,
        .out = .{ .pitch = work.n, .batch_pitch = 0 },
        .experts = if (choices) |given| .{ .routed = .rows, .choices = given } else null,
    };
    if (work.weights == .blocks and work.x.dtype != .f16) try narrowIfUseful(launcher, work, &tiled);
    try product.lower(launcher, tiled, epilogue);
}

pub fn expertGrad(launcher: *Launcher, work: kernel.WorkOf(.expert_grad), epilogue: kernel.Program) Error!void {
    try product.lower(launcher, .{
        .shape = .{ .batch = work.experts, .m = work.k, .n = work.n, .k = work.m },
        .a = rows(work.x, work.k, false),
        .b = rows(work.grad, work.n, false),
        .out = .{ .pitch = work.n, .batch_pitch = work.k * work.n },
        .experts = .{ .routed = .sums, .choices = choicesOf(work, work.ids) },
    }, epilogue);
}

fn choicesOf(work: anytype, ids: kernel.Dense) Choices {
    return .{ .ids = ids.region, .rows = work.m, .experts = work.experts, .repeats = work.repeats };
}

/// One matrix for every batch entry.
fn rows(dense: kernel.Dense, columns: u32, along_k: bool) product.Operand {
    const access: kernel.Access = .{ .region = dense.region, .dtype = dense.dtype, .layout = linear(0, 1, 0) };
    return .{ .access = access, .along_k = along_k, .pitch = columns, .run = columns };
}

fn weightsOf(work: kernel.Linear) product.Operand {
    const stored = switch (work.weights) {
        .floats => |stack| return matmul.operand(stack, work.n, stack.column_stride, work.k, stack.row_stride),
        .blocks => |stored| stored,
    };
    const lines, const length = if (stored.along_k) .{ work.n, work.k } else .{ work.k, work.n };
    const pitch = blocks.rowBytes(stored.format, length);
    const matrices = linear(0, work.experts, @intCast(lines * pitch));
    return .{
        .form = .blocks,
        .format = stored.format,
        .access = .{ .region = stored.region, .dtype = .u8, .layout = matrices },
        .along_k = stored.along_k,
        .pitch = pitch,
        .run = pitch,
    };
}

/// If matrix units can take the product in f16, launches shaders/narrow.comp and gives the product what that makes.
fn narrowIfUseful(launcher: *Launcher, work: kernel.Linear, tiled: *product.Product) Error!void {
    const count = work.m / work.repeats;
    const pitch = divCeil(work.k, 8) * 8;
    var narrowed = tiled.*;
    narrowed.a = rows(.{ .region = work.x.region, .dtype = .f16 }, pitch, true);
    if (@as(u64, count) * pitch > table.limits.elements or !product.isCooperative(launcher, narrowed)) return;
    narrowed.a.access.region = launcher.scratch(.f16, count * pitch).region();
    narrowed.a_gains = launcher.scratch(.i32, count).region();
    tiled.* = narrowed;

    const threads = launcher.threads();
    const team = std.math.clamp(ceilPowerOfTwo(pitch / 16), 2, threads);
    try launcher.launch(.narrow, .{
        .threads = threads,
        .groups = divCeil(count, threads / team),
        .cost = elementCost(count * pitch),
        .turns = pitch / team * 3,
        .uses_subgroups = true,
        .shared_quads = threads,
        .lanes = if (work.k % 4 == 0) 4 else 1,
    }, .{ .dtype = work.x.dtype }, .{
        .xs = .of(work.x.region),
        .halves = .of(narrowed.a.access.region),
        .gains = .of(narrowed.a_gains.?),
        .rows = count,
        .columns = work.k,
        .pitch = pitch,
        .team_shift = @ctz(team),
    });
}

/// Few rows share an expert, so each is a reduction that gathers its own matrix, in the order that it is stored.
fn rowByRow(launcher: *Launcher, work: kernel.Linear, along_k: bool, epilogue: kernel.Program) Error!void {
    const stack = work.weights.floats;
    const repeats: i32 = @intCast(work.repeats);
    const k: i32 = @intCast(work.k);
    const loads = [_]kernel.Access{
        .{ .region = work.ids.?.region, .dtype = .i32, .layout = terms(work, along_k, 0, .{ repeats, 1, 0, 0 }) },
        .{ .region = work.x.region, .dtype = work.x.dtype, .layout = terms(work, along_k, 0, .{ k, 0, 1, 0 }) },
        .{
            .region = stack.region,
            .dtype = stack.dtype,
            .layout = terms(work, along_k, stack.batches.start, .{ 0, 0, stack.row_stride, stack.column_stride }),
            .gather_step = stack.batches.strides[0],
        },
    };
    const instructions = [_]table.Instruction{
        .{ .opcode = .load, .class = .i32, .imm = 0 },
        .{ .opcode = .constant, .class = .i32, .imm = work.experts },
        .{ .opcode = .constant, .class = .i32, .imm = 0 },
        // An id past the last expert becomes 0, and so does one below 0.
        .{ .opcode = .lt, .class = .i32, .a = 0, .b = 1 },
        .{ .opcode = .mul, .class = .i32, .a = 0, .b = 3 },
        .{ .opcode = .max, .class = .i32, .a = 4, .b = 2 },
        .{ .opcode = .gather, .class = .f32, .a = 5, .imm = 2 },
        .{ .opcode = .load, .class = .f32, .imm = 1 },
        .{ .opcode = .mul, .class = .f32, .a = 6, .b = 7 },
    };
    const axis: table.Axis = if (along_k)
        .{ .outer = work.m * work.n, .size = work.k, .inner = 1 }
    else
        .{ .outer = work.m, .size = work.k, .inner = work.n };
    try reduce.lower(launcher, .sum, axis, .{ .loads = &loads, .instructions = &instructions }, epilogue);
}

/// A layout over all the terms, given its strides along `[m / repeats, repeats, k, n]`. The last two swap if `along_k`.
fn terms(work: kernel.Linear, along_k: bool, start: u32, strides: [4]i32) kernel.Layout {
    var layout = linear(start, 1, 0);
    layout.rank = 4;
    layout.sizes[0..4].* = .{ work.m / work.repeats, work.repeats, work.k, work.n };
    layout.strides[0..4].* = strides;
    if (along_k) {
        std.mem.swap(u32, &layout.sizes[2], &layout.sizes[3]);
        std.mem.swap(i32, &layout.strides[2], &layout.strides[3]);
    }
    return layout.merged();
}
