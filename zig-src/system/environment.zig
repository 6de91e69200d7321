//! Environment variables, in UTF-8 on every system.

const std = @import("std");
const builtin = @import("builtin");

/// In UTF-16 units. Only Windows has the limit, and takes a longer value for none.
const longest = 2048;

/// Holds a value that had to be converted.
pub const Buffer = [3 * longest]u8;

/// An empty variable counts as unset. The result may point into `buffer`.
pub fn get(buffer: *Buffer, comptime name: [:0]const u8) ?[]const u8 {
    if (builtin.os.tag == .windows) {
        // There `getenv` answers in the legacy code page, from a copy made when the process started.
        var wide: [longest]u16 = undefined;
        const length = GetEnvironmentVariableW(std.unicode.utf8ToUtf16LeStringLiteral(name), &wide, wide.len);
        if (length == 0 or length >= wide.len) return null;
        return buffer[0..std.unicode.wtf16LeToWtf8(buffer, wide[0..length])];
    }
    const text = std.mem.span(std.c.getenv(name) orelse return null);
    return if (text.len == 0) null else text;
}

extern "kernel32" fn GetEnvironmentVariableW(name: [*:0]const u16, value: [*]u16, size: u32) callconv(.winapi) u32;
extern "kernel32" fn SetEnvironmentVariableW(name: [*:0]const u16, value: [*:0]const u16) callconv(.winapi) c_int;
extern "c" fn setenv(name: [*:0]const u8, value: [*:0]const u8, overwrite: c_int) c_int;

test "a variable is read as UTF-8, and an empty one is unset" {
    const name = "GABBRO_TEST_VARIABLE";
    const wide = std.unicode.utf8ToUtf16LeStringLiteral;
    var buffer: Buffer = undefined;
    try std.testing.expectEqual(null, get(&buffer, name));
    inline for (.{ "C:\\Users\\Zoë 李 𝄞", "" }) |value| {
        _ = switch (builtin.os.tag) {
            .windows => SetEnvironmentVariableW(wide(name), wide(value)),
            else => setenv(name, value, 1),
        };
        try std.testing.expectEqualDeep(@as(?[]const u8, if (value.len > 0) value else null), get(&buffer, name));
    }
}
