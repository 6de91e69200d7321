//! Contiguous elements that one launch of a kernel hands to the next, and the small programs that reach them.

const table = @import("../graph/table.zig");
const kernel = @import("../plan/kernel.zig");

pub const Buffer = struct {
    /// Its `to` is how a program reaches the elements.
    store: kernel.Store,

    pub fn of(dense: kernel.Dense, count: u32) Buffer {
        return .{ .store = .{
            .register = 0,
            .to = .{ .region = dense.region, .dtype = dense.dtype, .layout = linear(0, count, 1) },
        } };
    }

    pub fn region(buffer: *const Buffer) kernel.Region {
        return buffer.store.to.region;
    }

    /// An epilogue that stores the result here. It points into `buffer`.
    pub fn writer(buffer: *const Buffer) kernel.Program {
        return .{ .instructions = buffer.single(.result), .stores = (&buffer.store)[0..1] };
    }

    /// A prologue that loads from here. It points into `buffer`.
    pub fn reader(buffer: *const Buffer) kernel.Program {
        return .{ .instructions = buffer.single(.load), .loads = (&buffer.store.to)[0..1] };
    }

    fn single(buffer: *const Buffer, comptime opcode: table.Opcode) []const table.Instruction {
        return switch (buffer.store.to.dtype.class()) {
            inline else => |class| comptime &.{.{ .opcode = opcode, .class = class }},
        };
    }
};

/// A prologue that multiplies two floats. It points into `factors`.
pub fn productOf(factors: *const [2]kernel.Access) kernel.Program {
    return .{ .loads = factors, .instructions = &.{
        .{ .opcode = .load, .class = .f32, .imm = 0 },
        .{ .opcode = .load, .class = .f32, .imm = 1 },
        .{ .opcode = .mul, .class = .f32, .a = 0, .b = 1 },
    } };
}

/// A layout of one axis.
pub fn linear(start: u32, count: u32, stride: i32) kernel.Layout {
    return .{ .start = start, .rank = 1, .sizes = @splat(count), .strides = @splat(stride) };
}
