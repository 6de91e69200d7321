//! Intel's tile instructions, for the level `amx`. A task calls `configure` before its first one and `release` after
//! its last. All eight tiles always have 16 rows of 64 bytes, so kernels pad their operands.

pub const rows = 16;
pub const row_bytes = 64;

pub const Tile = u3;

const Configuration = extern struct {
    palette: u8 = 1,
    start_row: u8 = 0,
    reserved: [14]u8 = @splat(0),
    row_bytes: [2][8]u16 = .{ @splat(row_bytes), @splat(0) },
    rows: [2][8]u8 = .{ @splat(rows), @splat(0) },
};

const configuration: Configuration align(64) = .{};

pub inline fn configure() void {
    asm volatile ("ldtilecfg (%[from])"
        :
        : [from] "r" (&configuration),
        : .{ .memory = true });
}

/// Spares the system from saving 8 KiB of tiles whenever it switches from this thread.
pub inline fn release() void {
    asm volatile ("tilerelease");
}

pub inline fn zero(comptime tile: Tile) void {
    asm volatile ("tilezero " ++ name(tile));
}

/// `pitch` is the bytes from one row to the next.
pub inline fn load(comptime tile: Tile, address: usize, pitch: usize) void {
    move("tileloadd (%[address],%[pitch]), " ++ name(tile), address, pitch);
}

/// For data that is not read again soon, and should push nothing out of the L1 cache.
pub inline fn loadOnce(comptime tile: Tile, address: usize, pitch: usize) void {
    move("tileloaddt1 (%[address],%[pitch]), " ++ name(tile), address, pitch);
}

pub inline fn store(comptime tile: Tile, address: usize, pitch: usize) void {
    move("tilestored " ++ name(tile) ++ ", (%[address],%[pitch])", address, pitch);
}

/// Pairs of bf16 give f32, with subnormals taken for zero. Fours of bytes, signed or unsigned in `a` and then in `b`,
/// give i32.
pub const Product = enum { tdpbf16ps, tdpbssd, tdpbsud, tdpbusd };

/// In words of 4 bytes, adds to `sums[i][j]` the dot products of `a[i][k]` and `b[k][j]` for every k. The three tiles
/// must differ.
pub inline fn multiply(comptime product: Product, comptime sums: Tile, comptime a: Tile, comptime b: Tile) void {
    asm volatile (@tagName(product) ++ " " ++ name(b) ++ ", " ++ name(a) ++ ", " ++ name(sums));
}

inline fn move(comptime instruction: []const u8, address: usize, pitch: usize) void {
    asm volatile (instruction
        :
        : [address] "r" (address),
          [pitch] "r" (pitch),
        : .{ .memory = true });
}

inline fn name(comptime tile: Tile) []const u8 {
    return "%%tmm" ++ [_]u8{@as(u8, '0') + tile};
}
