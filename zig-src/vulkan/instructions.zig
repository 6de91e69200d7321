//! Reads and writes the instructions of a SPIR-V module.

const std = @import("std");
const Allocator = std.mem.Allocator;

pub const Words = std.ArrayList(u32);

pub const header_words = 5;
/// Holds a number above every id in the module.
pub const bound_word = 3;

/// The opcodes that the backend looks at.
pub const Op = enum(u16) {
    undefined = 1,
    name = 5,
    member_name = 6,
    extension = 10,
    import_instructions = 11,
    extended_instruction = 12,
    entry_point = 15,
    execution_mode = 16,
    capability = 17,
    type_int = 21,
    type_float = 22,
    type_vector = 23,
    type_array = 28,
    type_struct = 30,
    type_pointer = 32,
    constant_true = 41,
    constant_false = 42,
    constant = 43,
    spec_constant_true = 48,
    spec_constant_false = 49,
    spec_constant = 50,
    function = 54,
    function_parameter = 55,
    function_end = 56,
    function_call = 57,
    variable = 59,
    load = 61,
    access_chain = 65,
    decorate = 71,
    member_decorate = 72,
    composite_construct = 80,
    copy_object = 83,
    bitcast = 124,
    negate = 126,
    add = 128,
    float_add = 129,
    float_subtract = 131,
    multiply = 132,
    float_multiply = 133,
    vector_times_scalar = 142,
    vector_times_matrix = 144,
    matrix_times_vector = 145,
    matrix_times_matrix = 146,
    multiply_extended = 151,
    signed_multiply_extended = 152,
    shift_right = 194,
    bit_or = 197,
    bit_and = 199,
    label = 248,
    @"return" = 253,
    return_value = 254,
    shuffle_xor = 346,
    signed_dot = 4450,
    unsigned_dot = 4451,
    mixed_dot = 4452,
    _,

    pub fn of(instruction: []const u32) Op {
        return @fromBackingInt(@truncate(instruction[0]));
    }

    pub fn isArithmetic(op: Op) bool {
        return @backingInt(op) >= @backingInt(Op.negate) and
            @backingInt(op) <= @backingInt(Op.signed_multiply_extended);
    }
};

pub const decorations = struct {
    pub const spec_id = 1;
    pub const array_stride = 6;
    pub const offset = 35;
    /// GLSL's `precise`.
    pub const no_contraction = 42;
};

pub const storage_classes = struct {
    pub const uniform = 2;
    pub const push_constant = 9;
};

pub const Reader = struct {
    rest: []const u32,

    pub fn ofModule(code: []const u32) Reader {
        return .{ .rest = code[header_words..] };
    }

    pub fn next(reader: *Reader) ?[]const u32 {
        if (reader.rest.len == 0) return null;
        const length = reader.rest[0] >> 16;
        defer reader.rest = reader.rest[length..];
        return reader.rest[0..length];
    }
};

pub fn write(allocator: Allocator, out: *Words, op: Op, operands: []const u32) Allocator.Error!void {
    try out.append(allocator, @as(u32, @intCast(operands.len + 1)) << 16 | @backingInt(op));
    try out.appendSlice(allocator, operands);
}

/// The string that these operands spell.
pub fn text(operands: []const u32) []const u8 {
    return std.mem.sliceTo(std.mem.sliceAsBytes(operands), 0);
}
