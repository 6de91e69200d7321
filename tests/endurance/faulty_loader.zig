//! Stands in for Linux's Vulkan loader, and makes the driver fail. FAULTY_LOADER is the real one's path. The commands
//! that can fail with FAULTY_RESULT are counted, and FAULTY_COUNT of them do, after the first FAULTY_SKIP.

const std = @import("std");
const vk = @import("vk");

const GetAddress = *const fn (usize, [*:0]const u8) callconv(.c) ?*const anyopaque;
/// Every command here takes at most six integers or pointers.
const Command = fn (usize, usize, usize, usize, usize, usize) callconv(.c) vk.Result;

const can_lose = .{ "vkCreateDevice", "vkQueueSubmit", "vkWaitSemaphores", "vkGetSemaphoreCounterValue" };
const can_run_out = can_lose ++ .{
    "vkCreateInstance",            "vkEnumeratePhysicalDevices", "vkEnumerateDeviceExtensionProperties",
    "vkCreateBuffer",              "vkAllocateMemory",           "vkBindBufferMemory",
    "vkMapMemory",                 "vkCreateSemaphore",          "vkCreateCommandPool",
    "vkAllocateCommandBuffers",    "vkBeginCommandBuffer",       "vkEndCommandBuffer",
    "vkCreateShaderModule",        "vkCreateComputePipelines",   "vkCreatePipelineCache",
    "vkGetPipelineCacheData",      "vkCreatePipelineLayout",     "vkCreateDescriptorPool",
    "vkCreateDescriptorSetLayout", "vkAllocateDescriptorSets",
};

var real_commands: [can_run_out.len]*const Command = undefined;
var get_device_address: GetAddress = undefined;
var calls: i32 = 0;
var was_polling = false;

fn number(name: [*:0]const u8) i32 {
    return std.fmt.parseInt(i32, std.mem.span(std.c.getenv(name).?), 10) catch unreachable;
}

fn faulty(comptime index: usize) Command {
    const name: []const u8 = can_run_out[index];
    return struct {
        fn call(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) callconv(.c) vk.Result {
            const result = number("FAULTY_RESULT");
            // A run of polls, whose length depends on timing, counts as one call.
            const polls = comptime std.mem.eql(u8, name, "vkGetSemaphoreCounterValue");
            defer was_polling = polls;
            if (result != vk.ERROR_DEVICE_LOST or index < can_lose.len) {
                calls += @intFromBool(!(polls and was_polling));
                const past = calls - number("FAULTY_SKIP");
                if (past > 0 and past <= number("FAULTY_COUNT")) {
                    const line = "failing " ++ name ++ "\n";
                    _ = std.c.write(2, line.ptr, line.len);
                    return result;
                }
            }
            return real_commands[index](a, b, c, d, e, f);
        }
    }.call;
}

fn intercept(address: ?*const anyopaque, name: []const u8) ?*const anyopaque {
    const real = address orelse return null;
    if (std.mem.eql(u8, name, "vkGetDeviceProcAddr")) {
        get_device_address = @ptrCast(@alignCast(real));
        return &getDeviceAddress;
    }
    inline for (can_run_out, 0..) |known, index| if (std.mem.eql(u8, name, known)) {
        real_commands[index] = @ptrCast(@alignCast(real));
        return &faulty(index);
    };
    return real;
}

fn getDeviceAddress(device: usize, name: [*:0]const u8) callconv(.c) ?*const anyopaque {
    return intercept(get_device_address(device, name), std.mem.span(name));
}

export fn vkGetInstanceProcAddr(instance: usize, name: [*:0]const u8) ?*const anyopaque {
    const loader = std.c.dlopen(std.c.getenv("FAULTY_LOADER").?, .{ .NOW = true }).?;
    const get: GetAddress = @ptrCast(@alignCast(std.c.dlsym(loader, "vkGetInstanceProcAddr").?));
    return intercept(get(instance, name), std.mem.span(name));
}
