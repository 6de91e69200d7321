//! Runs neighbouring f32 and i32 instructions together, on a chunk of eight vectors that stays in registers
//! from one instruction to the next. A pass over a block for each of them would be bound by its stores.
//!
//! A chunk is 8x1, 4x2, 2x4 or 1x8 vectors of a block. At the block's edges it repeats vectors, which is
//! harmless: an instruction reads the whole chunk before anything is written.

const std = @import("std");
const table = @import("../../../graph/table.zig");
const exponential = @import("../exponential.zig");
const simd = @import("../simd.zig");
const storage = @import("../storage.zig");
const Trail = @import("../trail.zig").Trail;
const opcodes = @import("opcodes.zig");
const F = simd.F;
const Operand = opcodes.Operand;

pub const chunk_vectors = 8;
pub const chunk_bytes = chunk_vectors * @sizeOf(F);

/// `from` is the class of the instruction's first operand.
pub fn accepts(instruction: table.Instruction, from: table.Class) bool {
    return switch (instruction.opcode) {
        .select => instruction.class != .i64,
        .convert => instruction.class != .i64 and from != .i64,
        .narrow => targetOf(instruction).size() < 4 and targetOf(instruction) != .bool,
        else => |opcode| if (from == .f32) isArithmetic(opcode) else from == .i32 and isOnIntegers(opcode),
    };
}

/// Whether it is so long that a chain gains by working on several vectors at once.
pub fn interleaves(opcode: table.Opcode) bool {
    return opcode == .exp or opcode == .tanh or opcode == .erf;
}

inline fn targetOf(narrowing: table.Instruction) table.Dtype {
    return @fromBackingInt(@intCast(narrowing.imm));
}

pub fn isHalf(dtype: table.Dtype) bool {
    return dtype == .f16 or dtype == .bf16;
}

/// The `step` of an operand that points at 16-bit floats. Only the links that convert them ever see one.
pub const half_step = simd.lanes * 2;

/// What lies between an integer sum and its bytes.
fn isOnIntegers(opcode: table.Opcode) bool {
    return opcode == .add or opcode == .sub or opcode == .max or opcode == .min;
}

/// The rest are rare, or so slow that a pass of their own costs nothing.
fn isArithmetic(opcode: table.Opcode) bool {
    return switch (opcode.form()) {
        .arithmetic, .comparison, .sign => true,
        else => switch (opcode) {
            .sqrt, .exp, .tanh, .erf, .round, .floor, .ceil => true,
            else => false,
        },
    };
}

/// These conventions pass eight vectors in registers; that of Windows on x86 would not.
const convention: std.lang.CallingConvention = if (simd.isa == .neon) .c else .{ .x86_64_sysv = .{} };
const Handler = *const fn (
    [*]const Link,
    [*]const View,
    usize,
    usize,
    F,
    F,
    F,
    F,
    F,
    F,
    F,
    F,
) callconv(convention) void;

/// One instruction, done to the chunk in hand. Its handler ends by jumping to that of the next link.
pub const Link = struct {
    handler: Handler,
    b: u8 = 0,
    c: u8 = 0,
    /// The register to take in hand first, unless the previous link left it there.
    takes: ?u8 = null,
    /// Where to leave the result, if anything but the next link needs it.
    keeps: ?u8 = null,
    is_last: bool = false,

    /// The chunk in hand is operand `a`, or if `reversed`, operand `b`. `uniform` is by register.
    pub fn of(instruction: table.Instruction, reversed: bool, uniform: []const bool) Link {
        @setEvalBranchQuota(50_000);
        const b = if (reversed) instruction.a else instruction.b;
        const handler = switch (instruction.opcode) {
            .select => switch (uniform[b]) {
                inline else => |one| switch (uniform[instruction.c]) {
                    inline else => |other| handlerOf(Select(one, other)),
                },
            },
            .convert => if (instruction.class == .f32) handlerOf(Convert(i32, f32)) else handlerOf(Convert(f32, i32)),
            .narrow => switch (targetOf(instruction)) {
                inline .u8, .i8, .f16, .bf16 => |dtype| handlerOf(Narrow(dtype)),
                .f32, .i32, .i64, .bool => unreachable,
            },
            inline else => |opcode| if (comptime !isArithmetic(opcode))
                unreachable
            else if (comptime opcode.arity() == 1)
                handlerOf(Unary(opcode))
            else switch (reversed) {
                inline else => |swapped| switch (uniform[b]) {
                    inline else => |one| if ((comptime isOnIntegers(opcode)) and instruction.class == .i32)
                        handlerOf(Binary(opcode, i32, swapped, one))
                    else
                        handlerOf(Binary(opcode, f32, swapped, one)),
                },
            },
        };
        return .{ .handler = handler, .b = b, .c = instruction.c };
    }

    /// Takes in hand a load of 16-bit floats, from where they lie if its operand says so.
    pub fn widening(dtype: table.Dtype, register: u8) Link {
        return .{ .handler = ofHalves(LoadHalves, dtype), .b = register };
    }

    /// Ends a chain: leaves its result in a register, as 16-bit floats if that one's operand says so.
    pub fn narrowing(dtype: table.Dtype, register: u8) Link {
        return .{ .handler = ofHalves(StoreHalves, dtype), .b = register, .is_last = true };
    }

    fn ofHalves(comptime Action: fn (comptime table.Dtype) type, dtype: table.Dtype) Handler {
        return if (dtype == .f16) handlerOf(Action(.f16)) else handlerOf(Action(.bf16));
    }
};

const Chunk = [chunk_vectors]F;

const Place = struct {
    link: *const Link,
    views: [*]const View,
    row: usize,
    column: usize,

    inline fn of(place: Place, register: usize, comptime uniform: bool) [chunk_vectors]*align(2) F {
        @setRuntimeSafety(false);
        const view = &place.views[register];
        return if (uniform) @splat(@ptrFromInt(view.operand.address)) else view.vectors(place.row, place.column);
    }
};

/// Runs of cheap instructions that quantising, its reverse and polynomials are made of. Jumping between their handlers
/// would take longer than the arithmetic, so each run has one handler. The longest come first.
const idioms = [_][]const type{
    &(.{ Unary(.round), WithNumber(.add, f32) } ++ clamping),
    &(.{Narrow(.u8)} ++ dequantizing),
    &(.{Narrow(.i8)} ++ dequantizing),
    &(horner_step ++ horner_step),
    &dequantizing,
    &clamping,
    &.{ Convert(i32, f32), WithTensor(.mul, f32), WithTensor(.add, f32) },
    &.{ Convert(i32, f32), WithNumber(.mul, f32), WithTensor(.add, f32) },
    &.{ WithTensor(.add, i32), Convert(i32, f32), WithTensor(.mul, f32) },
    &.{ WithTensor(.add, i32), Convert(i32, f32), WithNumber(.mul, f32) },
    &horner_step,
};
const horner_step = [_]type{ WithTensor(.mul, f32), WithNumber(.add, f32) };
const clamping = [_]type{ Convert(f32, i32), WithNumber(.max, i32), WithNumber(.min, i32) };
const dequantizing = [_]type{ WithNumber(.sub, i32), Convert(i32, f32), WithNumber(.mul, f32) };

fn WithNumber(comptime opcode: table.Opcode, comptime T: type) type {
    return Binary(opcode, T, false, true);
}

fn WithTensor(comptime opcode: table.Opcode, comptime T: type) type {
    return Binary(opcode, T, false, false);
}

/// Gives the first link of each idiom a handler that does the others too.
pub fn joinIdioms(links: []Link) void {
    var first: usize = 0;
    while (first < links.len) {
        first += inline for (idioms) |actions| {
            if (startsWith(links[first..], actions)) {
                links[first].handler = handlerOfAll(actions);
                break actions.len;
            }
        } else 1;
    }
}

inline fn startsWith(links: []const Link, comptime actions: []const type) bool {
    if (links.len < actions.len) return false;
    inline for (actions, 0..) |Action, i| {
        if (links[i].handler != handlerOf(Action)) return false;
        if (i > 0 and (links[i].takes != null or links[i - 1].keeps != null)) return false;
    }
    return true;
}

fn handlerOf(comptime Action: type) Handler {
    return Handlers(Action).run;
}

fn Handlers(comptime Action: type) type {
    return struct {
        const run = handlerOfAll(&.{Action});
    };
}

fn handlerOfAll(comptime actions: []const type) Handler {
    return struct {
        fn run(
            links: [*]const Link,
            views: [*]const View,
            row: usize,
            column: usize,
            v0: F,
            v1: F,
            v2: F,
            v3: F,
            v4: F,
            v5: F,
            v6: F,
            v7: F,
        ) callconv(convention) void {
            @setEvalBranchQuota(50_000);
            var v: Chunk = .{ v0, v1, v2, v3, v4, v5, v6, v7 };
            var place: Place = .{ .link = &links[0], .views = views, .row = row, .column = column };
            if (links[0].takes) |register| {
                inline for (&v, place.of(register, false)) |*value, pointer| value.* = pointer.*;
            }
            inline for (actions, 0..) |Action, i| {
                place.link = &links[i];
                Action.apply(&v, place);
                if (@hasDecl(Action, "ends_chain")) return;
            }
            if (place.link.keeps) |register| {
                inline for (v, place.of(register, false)) |value, pointer| pointer.* = value;
                if (place.link.is_last) return;
            }
            return @call(
                .always_tail,
                links[actions.len].handler,
                .{ links + actions.len, views, row, column, v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7] },
            );
        }
    }.run;
}

fn Unary(comptime opcode: table.Opcode) type {
    return struct {
        inline fn apply(chunk: *Chunk, _: Place) void {
            const Half = @Vector(chunk_vectors / 2 * simd.lanes, f32);
            if (comptime @hasDecl(exponential.Of(Half), @tagName(opcode))) {
                inline for (.{ chunk[0 .. chunk_vectors / 2], chunk[chunk_vectors / 2 ..] }) |half| {
                    const joined = std.simd.join(std.simd.join(half[0], half[1]), std.simd.join(half[2], half[3]));
                    const results = @field(exponential.Of(Half), @tagName(opcode))(joined);
                    inline for (half, 0..) |*value, i| value.* = std.simd.extract(results, i * simd.lanes, simd.lanes);
                }
            } else inline for (chunk) |*value| value.* = opcodes.Unary(opcode, f32).apply(.{value.*});
        }
    };
}

fn LoadHalves(comptime dtype: table.Dtype) type {
    return struct {
        inline fn apply(chunk: *Chunk, place: Place) void {
            const pointers = place.of(place.link.b, false);
            if (place.views[place.link.b].operand.step == half_step) {
                inline for (chunk, pointers) |*value, from| value.* = storage.widen(dtype, simd.load(halvesAt(from)));
            } else inline for (chunk, pointers) |*value, from| value.* = from.*;
        }
    };
}

fn StoreHalves(comptime dtype: table.Dtype) type {
    return struct {
        pub const ends_chain = true;

        inline fn apply(chunk: *Chunk, place: Place) void {
            const pointers = place.of(place.link.b, false);
            if (place.views[place.link.b].operand.step == half_step) {
                inline for (chunk, pointers) |value, to| simd.store(halvesAt(to), storage.narrow(dtype, value));
            } else inline for (chunk, pointers) |value, to| to.* = value;
        }
    };
}

inline fn halvesAt(pointer: *align(2) F) [*]u16 {
    return @ptrCast(pointer);
}

fn Convert(comptime From: type, comptime To: type) type {
    return struct {
        inline fn apply(chunk: *Chunk, _: Place) void {
            inline for (chunk) |*value| value.* = @bitCast(opcodes.Convert(From, To).apply(.{@bitCast(value.*)}));
        }
    };
}

fn Narrow(comptime dtype: table.Dtype) type {
    return struct {
        inline fn apply(chunk: *Chunk, _: Place) void {
            inline for (chunk) |*value| value.* = @bitCast(opcodes.Narrow(dtype).apply(.{@bitCast(value.*)}));
        }
    };
}

fn Binary(comptime opcode: table.Opcode, comptime T: type, comptime reversed: bool, comptime uniform: bool) type {
    return struct {
        inline fn apply(chunk: *Chunk, place: Place) void {
            inline for (chunk, place.of(place.link.b, uniform)) |*value, other| {
                const own: simd.Vector(T), const given: simd.Vector(T) = .{ @bitCast(value.*), @bitCast(other.*) };
                value.* = @bitCast(opcodes.Binary(opcode, T).apply(if (reversed) .{ given, own } else .{ own, given }));
            }
        }
    };
}

fn Select(comptime uniform_b: bool, comptime uniform_c: bool) type {
    return struct {
        inline fn apply(chunk: *Chunk, place: Place) void {
            inline for (chunk, place.of(place.link.b, uniform_b), place.of(place.link.c, uniform_c)) |*value, yes, no| {
                value.* = simd.select(@as(simd.I, @bitCast(value.*)) == simd.ints(0), no.*, yes.*);
            }
        }
    };
}

/// Where a register's part of a chunk lies.
pub const View = extern struct {
    operand: Operand,
    /// Bytes added for each bit of a vector's number in the chunk.
    strides: [3]usize,
    unused: [2]usize,

    inline fn vectors(view: *const View, row: usize, column: usize) [chunk_vectors]*align(2) F {
        @setRuntimeSafety(false);
        const corner = view.operand.address +% row *% view.operand.pitch +% column *% view.operand.step;
        var pointers: [chunk_vectors]*align(2) F = undefined;
        inline for (&pointers, 0..) |*pointer, i| {
            pointer.* = @ptrFromInt(corner +% (i >> 2) *% view.strides[2] +%
                (i >> 1 & 1) *% view.strides[1] +% (i & 1) *% view.strides[0]);
        }
        return pointers;
    }

    /// For a value that no step outside its chain reads: every chunk uses the same `chunk_bytes`.
    pub fn ofOneChunk(view: *View, address: usize) void {
        view.operand = .{ .address = address, .pitch = 0, .step = 0 };
        view.strides = .{ @sizeOf(F), 2 * @sizeOf(F), 4 * @sizeOf(F) };
    }
};

pub const Chain = struct {
    links: []const Link,
    /// The registers it reads or writes that span the block.
    spanning: []const u8,

    /// Advances the `trails` for each chunk.
    pub fn run(chain: *const Chain, views: [*]View, rows: usize, vectors: usize, trails: []Trail) void {
        // If no rows have gaps between them, the block is one long row.
        const gapless = rows > 1 and for (chain.spanning) |register| {
            if (!views[register].operand.isGapless(vectors)) break false;
        } else true;
        const height, const width = if (gapless) .{ 1, rows * vectors } else .{ rows, vectors };

        var column: usize = 0;
        while (column < width) {
            const across = @min(3, std.math.log2_int(usize, width - column));
            const columns = (width - column) >> across << across;
            var row: usize = 0;
            while (row < height) {
                const down = @min(3 - across, std.math.log2_int(usize, height - row));
                const band = (height - row) >> down << down;
                for (chain.spanning) |register| {
                    const view = &views[register];
                    inline for (&view.strides, 0..) |*stride, bit| {
                        stride.* = if (bit < across)
                            view.operand.step << bit
                        else if (bit - across < down)
                            view.operand.pitch << @intCast(bit - across)
                        else
                            0;
                    }
                }
                chain.runChunks(
                    views,
                    trails,
                    .{ row, row + band, @as(usize, 1) << down },
                    .{ column, column + columns, @as(usize, 1) << across },
                );
                row += band;
            }
            column += columns;
        }
    }

    /// `rows` and `columns` are each a start, an end and a step.
    inline fn runChunks(
        chain: *const Chain,
        views: [*]const View,
        trails: []Trail,
        rows: [3]usize,
        columns: [3]usize,
    ) void {
        const none = simd.zero;
        var row = rows[0];
        while (row < rows[1]) : (row += rows[2]) {
            var column = columns[0];
            while (column < columns[1]) : (column += columns[2]) {
                for (trails) |*trail| trail.advance();
                chain.links[0].handler(
                    chain.links.ptr,
                    views,
                    row,
                    column,
                    none,
                    none,
                    none,
                    none,
                    none,
                    none,
                    none,
                    none,
                );
            }
        }
    }
};
