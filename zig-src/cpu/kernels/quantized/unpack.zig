//! Turns blocks of any format into bytes and scales, following the format's entry at compile time.
//!
//! Each lane works on a row of its own. The rows' bytes are first transposed as 32-bit words, whatever they mean. Every
//! field then lies at the same bits of the same vector for all rows, so reading it is a shift and a mask, and four
//! neighbouring quants share a lane, as the dot product instructions want them.

const std = @import("std");
const formats = @import("../../../graph/formats.zig");
const simd = @import("../simd.zig");
const storage = @import("../storage.zig");
const Block = formats.Block;
const Factor = formats.Factor;
const Format = formats.Format;
const Numbers = formats.Numbers;
const F = simd.F;
const U = simd.U;
const lanes = simd.lanes;
const words = simd.words;

/// The weights of a `Run`, and the fewest that a block has.
pub const run_weights = 32;
/// Runs that are transposed together: the most that a block has.
pub const chunk_runs = 8;
pub const chunk_weights = chunk_runs * run_weights;

/// 32 weights of each row. A weight is `scale * (code - bias) - minimum`.
pub const Run = struct {
    /// Four to a lane.
    codes: [run_weights / 4]U,
    /// Only the first of each, unless the format's groups are of 16.
    scales: [2]F,
    minimums: [2]F,
};

/// What the code after the unpacking needs to know of a format.
pub const Coding = struct {
    /// The groups of a run: 1 or 2.
    groups: u32,
    has_minimum: bool,
    /// Makes the codes unsigned, as x86 wants them. Arm's are signed, and have a bias only if they stay below 128.
    bias: i32,
    /// The greatest magnitude of a quant.
    magnitude: i32,
    block_runs: u32,
    block_bytes: u32,

    pub fn of(format: Format) Coding {
        const all = comptime all: {
            @setEvalBranchQuota(20_000);
            var codings: [std.enums.values(Format).len]Coding = undefined;
            for (&codings, std.enums.values(Format)) |*coding, each| coding.* = ofBlock(formats.blockOf(each));
            break :all codings;
        };
        return all[@backingInt(format)];
    }

    fn ofBlock(block: Block) Coding {
        const least: i32, const greatest: i32 =
            if (block.levels) |levels| std.mem.minMax(i8, &levels) else block.quants.range();
        return .{
            .groups = run_weights / block.group,
            .has_minimum = block.minimum != null,
            .bias = if (simd.isa == .neon and greatest - least > 127) 0 else -least,
            .magnitude = @max(-least, greatest),
            .block_runs = block.weights / run_weights,
            .block_bytes = block.bytes,
        };
    }

    /// Of runs that fill whole blocks.
    pub inline fn bytes(coding: Coding, runs: usize) usize {
        return if (coding.block_runs == 1) runs * coding.block_bytes else runs / chunk_runs * coding.block_bytes;
    }
};

/// Where each lane's row starts.
pub const Rows = [lanes]usize;

/// Rows that are `pitch` bytes apart. Lanes past `count` repeat the last one.
pub fn evenRows(address: usize, pitch: usize, count: usize) Rows {
    var rows: Rows = undefined;
    for (&rows, 0..) |*row, lane| row.* = address + @min(lane, count - 1) * pitch;
    return rows;
}

/// Unpacks `runs` runs of each row, from run `first`, which starts a chunk. Half as many bytes as it reads are
/// prefetched from `ahead` on, which leaves the rest for the multiplying.
pub const Unpack = fn (noalias to: [*]Run, rows: *const Rows, first: usize, runs: usize, ahead: usize) void;

pub fn unpackerOf(format: Format) *const Unpack {
    switch (format) {
        inline else => |known| return struct {
            fn unpack(noalias to: [*]Run, rows: *const Rows, first: usize, runs: usize, ahead: usize) void {
                @setEvalBranchQuota(200_000);
                simd.alignStack();
                const coding = comptime Coding.of(known);
                var done: usize = 0;
                while (done < runs) : (done += chunk_runs) {
                    var chunk: Chunk(known) = .of(rows, first + done);
                    inline for (0..chunk_runs) |index| {
                        if (coding.block_runs == 1 and done + index == runs) return;
                        prefetchShare(known, done, runs, index, ahead, lanes / 2, 1);
                        const run = chunk.run(index);
                        const place = &to[done + index];
                        inline for (&place.codes, run.codes) |*codes, value| codes.* = value;
                        inline for (0..coding.groups) |group| {
                            place.scales[group] = run.scales[group];
                            if (coding.has_minimum) place.minimums[group] = run.minimums[group];
                        }
                    }
                }
            }
        }.unpack,
    }
}

/// The processor does not foresee a walk along many short rows at once. So each run prefetches the next of the bytes
/// from `ahead` on, as many as it has in `rows` rows. This is for run `run` of the chunk that follows `done` of
/// `runs`. Memory gives a core more from several places at once, so the bytes are taken as that many `streams`.
pub inline fn prefetchShare(
    comptime format: Format,
    done: usize,
    runs: usize,
    comptime run: usize,
    ahead: usize,
    comptime rows: usize,
    comptime streams: usize,
) void {
    const coding = comptime Coding.of(format);
    const address = ahead + coding.bytes(done) * (rows / streams);
    const stream_bytes = coding.bytes(runs) * (rows / streams);
    const lines = comptime simd.divCeil(coding.bytes(chunk_runs) * (rows / streams), 64) * streams;
    inline for (lines * run / chunk_runs..lines * (run + 1) / chunk_runs) |line| {
        simd.prefetchNear(address + line % streams * stream_bytes + line / streams * 64);
    }
}

/// The bytes of 256 weights of each row. They are transposed a window at a time, by the first run that needs them, so
/// that most never leave the registers.
pub fn Chunk(comptime format: Format) type {
    const block = formats.blockOf(format);
    const coding: Coding = .of(format);
    const first_runs = firstRuns(block);
    return struct {
        rows: *const Rows,
        offset: usize,
        transposed: [first_runs.len * window_words]U = undefined,
        /// Those of the block that the last run was in.
        scale: F = undefined,
        minimum: F = undefined,

        const Self = @This();

        /// From run `first` on. It may have fewer runs, at the end of the rows.
        pub inline fn of(rows: *const Rows, first: usize) Self {
            return .{ .rows = rows, .offset = coding.bytes(first) };
        }

        /// Runs are to be taken in order.
        pub inline fn run(chunk: *Self, comptime index: u32) Run {
            inline for (first_runs, 0..) |first_run, window| if (first_run == index) {
                const to = chunk.transposed[window * window_words ..][0..window_words];
                transpose(to, chunk.rows, chunk.offset + 4 * window * window_words);
            };
            const start = index / coding.block_runs * block.bytes;
            const within = index % coding.block_runs;
            if (within == 0) {
                chunk.scale = chunk.factor(start, block.scale);
                if (block.minimum) |minimum| chunk.minimum = chunk.factor(start, minimum);
            }
            var result: Run = undefined;
            inline for (&result.codes, 0..) |*codes, step| {
                const stored = chunk.four(start, block.quants, within * run_weights + 4 * step);
                codes.* = if (block.levels) |levels| lookUp(comptime biased(levels), stored) else recoded(stored);
            }
            inline for (0..coding.groups) |half| {
                const group = within * coding.groups + half;
                result.scales[half] = chunk.multiplied(start, chunk.scale, group);
                if (!coding.has_minimum) continue;
                result.minimums[half] = chunk.multiplied(start, chunk.minimum, comptime block.groups() + group);
            }
            return result;
        }

        fn biased(levels: [16]i8) [16]u8 {
            var codes: [16]u8 = undefined;
            for (&codes, levels) |*code, level| code.* = @intCast((level + coding.bias) & 0xff);
            return codes;
        }

        inline fn recoded(stored: U) U {
            const excess: u8 = comptime if (block.quants == .signed_bytes)
                coding.bias
            else
                (coding.bias + block.quants.range()[0]) & 0xff;
            return @bitCast(@as(Bytes, @bitCast(stored)) +% @as(Bytes, @splat(excess)));
        }

        inline fn multiplied(chunk: *const Self, comptime start: u32, whole: F, comptime index: u32) F {
            const numbers = block.multipliers orelse return whole;
            const at_top = chunk.four(start, numbers, index / 4 * 4) << @splat(24 - index % 4 * 8);
            const number = if (numbers == .signed_bytes)
                @as(simd.I, @bitCast(at_top)) >> @splat(24)
            else
                @as(simd.I, @bitCast(at_top >> @splat(24))) + simd.ints(comptime numbers.range()[0]);
            return whole * @as(F, @floatFromInt(number));
        }

        inline fn factor(chunk: *const Self, comptime start: u32, comptime stored_as: Factor) F {
            switch (stored_as) {
                .half => |at| return storage.widen(.f16, @truncate(chunk.bytesAt(start + at, 2))),
                .negated_half => |at| return -chunk.factor(start, .{ .half = at }),
                .exponent => |at| {
                    // 2^-128 and 2^-127 are subnormal.
                    const stored: simd.I = @bitCast(chunk.bytesAt(start + at, 1) & words(0xff));
                    const subnormal = (stored + simd.ints(1)) << @splat(21);
                    return @bitCast(@max(subnormal, (stored - simd.ints(1)) << @splat(23)));
                },
            }
        }

        /// The stored bits of four numbers from `first` on, a byte for each.
        inline fn four(chunk: *const Self, comptime start: u32, comptime numbers: Numbers, comptime first: u32) U {
            var result: U = @splat(0);
            inline for (0..if (comptime numbers.places(first)[1] == null) 1 else 2) |part| {
                comptime var places: [4]formats.Place = undefined;
                inline for (0..4) |i| {
                    const low, const high = comptime numbers.places(first + i);
                    places[i] = if (part == 0) low else high.?;
                    places[i].byte += start;
                }
                result |= chunk.gather(places, if (part == 0) 0 else comptime numbers.places(first)[0].width);
            }
            return result;
        }

        /// Moves each of the fields to bit `to` of its own byte.
        inline fn gather(chunk: *const Self, comptime places: [4]formats.Place, comptime to: u32) U {
            const first, const last = .{ places[0], places[3] };
            const mask = comptime first.mask() << to;
            if (last.byte == first.byte + 3 and last.bit == first.bit) {
                return shifted(chunk.bytesAt(first.byte, 4), first.bit, to) & words(mask * 0x0101_0101);
            }
            if (first.width == 1 and last.byte == first.byte and last.bit == first.bit + 3) {
                // Copies of the four bits, seven apart, put one of them at the same place in each byte.
                const nibble = chunk.bytesAt(first.byte, 1) >> @splat(first.bit) & words(0xf);
                return nibble *% words(0x0020_4081 << to) & words(mask * 0x0101_0101);
            }
            var result: U = @splat(0);
            inline for (places, 0..) |place, i| {
                result |= shifted(chunk.bytesAt(place.byte, 1), place.bit, 8 * i + to) & words(mask << 8 * i);
            }
            return result;
        }

        /// In the low bytes of each lane. The others hold anything.
        inline fn bytesAt(chunk: *const Self, comptime at: u32, comptime count: u32) U {
            const low = chunk.transposed[at / 4] >> @splat(at % 4 * 8);
            return if (at % 4 + count <= 4) low else low | chunk.transposed[at / 4 + 1] << @splat(32 - at % 4 * 8);
        }
    };
}

inline fn shifted(value: U, comptime from: u32, comptime to: u32) U {
    return if (from >= to) value >> @splat(from - to) else value << @splat(to - from);
}

const Bytes = @Vector(4 * lanes, u8);

/// Each byte of `places` is below 16.
inline fn lookUp(comptime list: [16]u8, places: U) U {
    const repeated: Bytes = comptime std.simd.repeat(4 * lanes, @as(@Vector(16, u8), list));
    return switch (simd.isa) {
        .baseline => lookUpSlowly(&list, places),
        .avx2, .avx512 => asm ("vpshufb %[places], %[list], %[result]"
            : [result] "=v" (-> U),
            : [list] "v" (repeated),
              [places] "v" (places),
        ),
        .neon => asm ("tbl %[result].16b, { %[list].16b }, %[places].16b"
            : [result] "=w" (-> U),
            : [list] "w" (repeated),
              [places] "w" (places),
        ),
    };
}

noinline fn lookUpSlowly(list: *const [16]u8, places: U) U {
    var bytes: [4 * lanes]u8 = @as(Bytes, @bitCast(places));
    for (&bytes) |*byte| byte.* = list[byte.*];
    return @bitCast(@as(Bytes, bytes));
}

/// Words that are taken from each row at a time. Wide vectors are loaded as halves from two rows, which saves a round
/// of shuffles.
const window_words = @max(4, lanes / 2);

/// For each window of a chunk, the first run that reads it.
fn firstRuns(comptime block: Block) []const u32 {
    @setEvalBranchQuota(100_000);
    const window_bytes = 4 * window_words;
    var runs: [simd.divCeil(chunk_weights / block.weights * block.bytes, window_bytes)]u32 = @splat(0);
    for (&runs, 0..) |*run, window| run.* = window * window_bytes / block.bytes;
    // Of a long block, only windows that hold nothing but quants can wait.
    if (block.weights == chunk_weights) {
        var readers: [block.bytes]?u32 = @splat(null);
        for (0..block.weights) |index| {
            const low, const high = block.quants.places(index);
            for ([_]formats.Place{ low, high orelse low }) |place| {
                readers[place.byte] = readers[place.byte] orelse index / run_weights;
            }
        }
        runs = @splat(chunk_runs);
        for (readers, 0..) |reader, byte| runs[byte / window_bytes] = @min(runs[byte / window_bytes], reader orelse 0);
    }
    const all = runs;
    return &all;
}

/// Word i of the window at `offset` in each row goes to `to[i]`.
inline fn transpose(to: *[window_words]U, rows: *const Rows, offset: usize) void {
    const Piece = @Vector(window_words, u32);
    var vectors: [window_words]U = undefined;
    inline for (&vectors, 0..) |*vector, i| {
        const row = i / 4 * 8 + i % 4;
        const piece = @as(*align(1) const Piece, @ptrFromInt(rows[row] + offset)).*;
        vector.* = if (lanes == window_words) piece else std.simd.join(
            piece,
            @as(*align(1) const Piece, @ptrFromInt(rows[row + 4] + offset)).*,
        );
    }
    inline for (0..window_words / 4) |block| simd.transposeFours(u32, vectors[4 * block ..][0..4]);
    inline for (0..window_words) |i| to[i] = if (window_words == 4) vectors[i] else joined: {
        const fours = comptime simd.iota / simd.ints(4) % simd.ints(2) * simd.ints(8) + simd.iota % simd.ints(4);
        const from = fours + comptime simd.ints(i / 4 * 4);
        const mask = comptime simd.select(simd.iota < simd.ints(8), from, ~from);
        break :joined @shuffle(u32, vectors[i % 4], vectors[4 + i % 4], mask);
    };
}
