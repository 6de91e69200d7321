const backend = @import("../backend.zig");
const Error = @import("../system/failure.zig").Error;

pub fn discover() Error![]const backend.Description {
    return error.NoDevice;
}

pub fn open(_: usize) Error!backend.Backend {
    return error.NoDevice;
}

pub fn shutdown() void {}
