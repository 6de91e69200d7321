//! A thread's floating-point control word. Many processors take a hundred times as long over a subnormal, so the
//! kernels in which each value is multiplied again and again take those for zero.

const arch = @import("builtin").cpu.arch;

pub const Mode = enum(u32) {
    _,

    /// MXCSR's bits for results and for operands, or FPCR's one for both.
    const flush_bits = if (arch == .aarch64) 1 << 24 else 1 << 15 | 1 << 6;

    pub inline fn current() Mode {
        if (arch == .aarch64) {
            const word = asm volatile ("mrs %[word], fpcr"
                : [word] "=r" (-> u64),
            );
            return @fromBackingInt(@truncate(word));
        }
        var word: u32 = undefined;
        asm volatile ("stmxcsr (%[word])"
            :
            : [word] "r" (&word),
            : .{ .memory = true });
        return @fromBackingInt(word);
    }

    pub inline fn enter(mode: Mode) void {
        const word = @backingInt(mode);
        if (arch == .aarch64) {
            asm volatile ("msr fpcr, %[word]"
                :
                : [word] "r" (@as(u64, word)),
                : .{ .memory = true });
        } else {
            asm volatile ("ldmxcsr (%[word])"
                :
                : [word] "r" (&word),
                : .{ .memory = true });
        }
    }

    pub inline fn flushing(mode: Mode) Mode {
        return @fromBackingInt(@backingInt(mode) | flush_bits);
    }
};
