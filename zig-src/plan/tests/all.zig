//! The tests of the planner's passes.

test {
    _ = @import("arena.zig");
    _ = @import("decode.zig");
    _ = @import("fuse.zig");
    _ = @import("legalize.zig");
    _ = @import("plans.zig");
    _ = @import("schedule.zig");
    _ = @import("views.zig");
    _ = @import("winograd.zig");
}
