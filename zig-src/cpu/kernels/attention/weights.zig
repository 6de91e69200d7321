//! From scores to weights, lane by lane, whether the lanes hold rows or keys.

const exponential = @import("../exponential.zig");
const simd = @import("../simd.zig");

pub fn Of(comptime V: type) type {
    return struct {
        const count = @typeInfo(V).vector.len;
        pub const I = @Vector(count, i32);
        pub const U = @Vector(count, u32);
        pub const zero: V = @splat(0);
        pub const hidden: V = @splat(-simd.infinity);
        pub const expOfNegative = exponential.Of(V).expOfNegative;

        pub inline fn splat(value: f32) V {
            return @splat(value);
        }

        /// The capped scores, as shares of the cap.
        pub inline fn squashed(scores: V, softcap: f32) V {
            return exponential.Of(V).tanh(scores * splat(1 / softcap));
        }

        /// `mask` holds floats, or the bits of i32 for bools.
        pub inline fn masked(scores: V, mask: V, is_bool: bool) V {
            if (!is_bool) return scores + mask;
            return simd.select(@as(I, @bitCast(mask)) != @as(I, @splat(0)), scores, hidden);
        }

        pub inline fn within(scores: V, keys: I, firsts: I, ends: I) V {
            return simd.select(keys >= firsts, simd.select(keys < ends, scores, hidden), hidden);
        }

        /// Whether dropout spares each weight. `kept_from` is `Attention.keptFrom`.
        pub inline fn isKept(seeds: U, keys: U, kept_from: u32) @Vector(count, bool) {
            var x = seeds +% keys *% @as(U, @splat(0x9e3779b9));
            x = (x ^ x >> @splat(16)) *% @as(U, @splat(0x7feb352d));
            x = (x ^ x >> @splat(15)) *% @as(U, @splat(0x846ca68b));
            return @as(I, @bitCast(x >> @splat(8))) >= @as(I, @splat(@intCast(kept_from)));
        }

        /// What to take off scores of which this is the largest. Any finite number serves when all are hidden.
        pub inline fn shiftFor(largest: V) V {
            return simd.select(largest == hidden, zero, largest);
        }

        /// A running softmax in each lane.
        pub const Running = struct {
            largest: V = hidden,
            sum: V = zero,

            /// Returns what to take off new scores, and the factor by which earlier sums shrink.
            pub inline fn advance(running: *Running, largest: V) struct { V, V } {
                const shift = shiftFor(largest);
                const shrink = expOfNegative(running.largest - shift);
                running.largest = largest;
                running.sum *= shrink;
                return .{ shift, shrink };
            }
        };
    };
}
