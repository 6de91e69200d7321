//! Winograd's matrices give the direct sums, and the CPU takes them only where they apply and pay.

const std = @import("std");
const Transforms = @import("../winograd.zig").Transforms;
const Window = @import("../../graph/table.zig").Window;
const Pass = @import("../../cpu/kernels/conv/conv.zig").Pass;
const choose = @import("../../cpu/kernels/conv/winograd.zig").choose;
const testing = std.testing;

test "Winograd: the transforms multiply each input by exactly the tap that a direct convolution does" {
    inline for (.{ 2, 4 }) |side| {
        const matrices = Transforms(side);
        for (0..side) |output| for (0..3) |tap| for (0..matrices.span) |input| {
            var weight: f64 = 0;
            for (matrices.output, matrices.filter, matrices.input) |a, g, b| weight += a[output] * g[tap] * b[input];
            try testing.expectApproxEqAbs(@as(f64, if (input == output + tap) 1 else 0), weight, 1e-14);
        };
    }
}

/// Of a 3x3 convolution that keeps the size of square images, and their channels.
fn plainWindow(batch: u32, size: u32, channels: u32) Window {
    var window: Window = undefined;
    inline for (@typeInfo(Window).@"struct".field_names) |name| @field(window, name) = 1;
    inline for (.{ "in_h", "in_w", "out_h", "out_w" }) |name| @field(window, name) = size;
    inline for (.{ "in_channels", "out_channels" }) |name| @field(window, name) = channels;
    inline for (.{ "kernel_h", "kernel_w" }) |name| @field(window, name) = 3;
    window.batch = batch;
    return window;
}

test "Winograd: the CPU picks the tile that suits the image, and none for few channels or one pixel" {
    for (std.enums.values(Pass)) |pass| {
        try testing.expectEqual(.four, choose(pass, plainWindow(8, 56, 64), 1));
        try testing.expectEqual(.two, choose(pass, plainWindow(256, 2, 64), 1));
        try testing.expectEqual(null, choose(pass, plainWindow(8, 56, 1), 1));
        try testing.expectEqual(null, choose(pass, plainWindow(8, 1, 64), 1));
    }
}

test "Winograd: the CPU never picks it for a window that it does not compute" {
    const departures = .{
        .{ "kernel_h", 5 },   .{ "kernel_w", 2 }, .{ "stride_h", 2 }, .{ "stride_w", 2 }, .{ "dilation_h", 2 },
        .{ "dilation_w", 2 }, .{ "pad_top", 3 },  .{ "pad_left", 3 }, .{ "groups", 2 },
    };
    for (std.enums.values(Pass)) |pass| inline for (departures) |departure| {
        var window = plainWindow(8, 56, 64);
        @field(window, departure[0]) = departure[1];
        try testing.expectEqual(null, choose(pass, window, 1));
    };
}
