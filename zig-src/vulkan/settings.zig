//! The environment variables that the backend reads, once, when it looks for devices.

const std = @import("std");
const environment = @import("../system/environment.zig");
const failure = @import("../system/failure.zig");

pub const Limits = enum {
    usual,
    /// Holds every device to the least that the specification promises.
    minimum,
    /// Uses cooperative matrices on a software device too, where they are slow to compile and to run.
    maximum,
};

pub const Settings = struct {
    limits: Limits = .usual,
    validate: bool = false,
    /// Every device gets the SPIR-V that MoltenVK would.
    as_moltenvk: bool = false,
    /// Each device acts as lost once it has taken this many submits.
    lose_after: ?u64 = null,

    pub fn read() failure.Error!Settings {
        var settings: Settings = .{};
        var buffer: environment.Buffer = undefined;
        if (environment.get(&buffer, "GABBRO_VULKAN_LIMITS")) |text| {
            settings.limits = std.meta.stringToEnum(Limits, text) orelse return refuse(
                "GABBRO_VULKAN_LIMITS",
                text,
                "\"minimum\" or \"maximum\"",
            );
        }
        settings.validate = try isOn("GABBRO_VULKAN_VALIDATE");
        settings.as_moltenvk = try isOn("GABBRO_VULKAN_AS_MOLTENVK");
        if (environment.get(&buffer, "GABBRO_VULKAN_LOSE_AFTER")) |text| {
            settings.lose_after = std.fmt.parseInt(u64, text, 10) catch return refuse(
                "GABBRO_VULKAN_LOSE_AFTER",
                text,
                "a count of submits",
            );
        }
        return settings;
    }
};

fn isOn(comptime name: [:0]const u8) failure.Error!bool {
    var buffer: environment.Buffer = undefined;
    const text = environment.get(&buffer, name) orelse return false;
    return 1 == (std.fmt.parseInt(u1, text, 10) catch return refuse(name, text, "0 or 1"));
}

fn refuse(name: []const u8, text: []const u8, expected: []const u8) failure.Error {
    return failure.fail(error.InvalidArgument, "{s} is \"{s}\": set it to {s}, or unset it", .{ name, text, expected });
}
