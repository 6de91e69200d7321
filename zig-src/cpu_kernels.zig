//! The root of the CPU kernel module, which `build.zig` compiles once for each instruction set.
//! It stands here because a module can import only from its own folder down.

const std = @import("std");
const interface = @import("cpu/interface.zig");
const execute = @import("cpu/kernels/execute.zig");
const isa = @import("cpu/kernels/simd.zig").isa;

/// A failed safety check reports through the library's own handler, so it is compiled only once.
pub const panic = std.debug.FullPanic(struct {
    extern fn gabbro_kernel_panic(message: [*]const u8, length: usize) noreturn;

    fn forward(message: []const u8, _: ?usize) noreturn {
        gabbro_kernel_panic(message.ptr, message.len);
    }
}.forward);

const kernels: interface.Kernels = .{
    .workspace_bytes = @sizeOf(@import("cpu/kernels/job.zig").Worker),
    .scratchBytes = execute.scratchBytes,
    .prepare = execute.prepare,
    .run = execute.run,
};

fn entry() callconv(.c) *const interface.Kernels {
    return &kernels;
}

comptime {
    @export(&entry, .{ .name = "gabbro_kernels_" ++ @tagName(isa), .visibility = .hidden });
}
