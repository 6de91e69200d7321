//! Launches shaders/fourier.comp, once for each factor of the length.

const std = @import("std");
const table = @import("../../graph/table.zig");
const kernel = @import("../../plan/kernel.zig");
const Error = @import("../../system/failure.zig").Error;
const fail = @import("../../system/failure.zig").fail;
const shader = @import("../shaders.zig").entries.fourier;
const Launcher = @import("../launcher.zig").Launcher;

pub fn lower(launcher: *Launcher, work: kernel.WorkOf(.fourier)) Error!void {
    const signal: shader.Form = if (work.real) .real else .complex;
    const spectrum: shader.Form = if (work.real) .half else .complex;
    const count = work.rows * work.length;
    const sign: f64 = if (work.inverse) 1 else -1;
    var spares: [2]?kernel.Region = @splat(null);
    var source = work.x.region;
    var span: u32 = 1;
    for (0..32) |pass| {
        const radix = radixOf(work.length / span) orelse {
            if (launcher.output == null) return;
            return fail(error.InvalidGraph, "only the CPU transforms {d} samples", .{work.length});
        };
        const is_last = span * radix == work.length;
        if (!is_last and spares[pass % 2] == null) spares[pass % 2] = launcher.scratch(.i64, count).region();
        const target = if (is_last) work.out.region else spares[pass % 2].?;
        try launcher.launch(.fourier, launcher.threadEach(count / radix, radix), .{
            .radix = radix,
            .from = if (pass > 0) .complex else if (work.inverse) spectrum else signal,
            .to = if (!is_last) .complex else if (work.inverse) signal else spectrum,
        }, .{
            .row_items = .of(work.length / radix),
            .span = .of(span),
            .source = .of(source),
            .target = .of(target),
            .items = count / radix,
            .size = work.length,
            .turn = @floatCast(sign * std.math.tau / @as(f64, @floatFromInt(span * radix))),
            .scale = if (is_last and work.inverse) 1 / @as(f32, @floatFromInt(work.length)) else 1,
            .roots = rootsOf(radix, sign),
        });
        if (is_last) return;
        launcher.barrier();
        source = target;
        span *= radix;
    }
}

/// Of the next pass, if this much of the length is left.
fn radixOf(rest: u32) ?u32 {
    if (rest <= table.limits.gpu_fourier_factor) return rest;
    var radix: u32 = table.limits.gpu_fourier_factor;
    while (radix > 1) : (radix -= 1) if (rest % radix == 0) return radix;
    return null;
}

fn rootsOf(radix: u32, sign: f64) shader.Roots {
    var roots: shader.Roots = @splat(@splat(0));
    for (roots[0..radix], 0..) |*root, power| {
        const angle = sign * std.math.tau * @as(f64, @floatFromInt(power)) / @as(f64, @floatFromInt(radix));
        for (root[0..2], [_]f64{ @cos(angle), @sin(angle) }) |*part, exact| {
            part.* = if (@abs(exact) < 1e-9) 0 else @floatCast(exact);
        }
    }
    return roots;
}
