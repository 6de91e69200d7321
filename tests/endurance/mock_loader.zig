//! Stands in for Linux's Vulkan loader, and changes how the real driver behaves. MOCK_LOADER is the real loader's path.
//!
//! - The commands that can fail with MOCK_RESULT are counted, and MOCK_COUNT of them do, after the first MOCK_SKIP.
//!   With MOCK_COMMAND, only that one is.
//! - With MOCK_STALL instead, the first call of MOCK_COMMAND adds an exit handler, as a driver does for a C++ static,
//!   makes the file of that name and takes its time. The handler aborts if the call has not returned.
//! - With MOCK_DRIVER, a driver's id, the device claims to be its discrete GPU. MOCK_CONFORMANCE is the major version
//!   of the tests that it has passed, and MOCK_DOT_PRODUCT whether that of mixed bytes is fast.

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
var get_properties: *const fn (usize, *vk.PhysicalDeviceProperties) callconv(.c) void = undefined;
var get_more_properties: *const fn (usize, *vk.PhysicalDeviceProperties2) callconv(.c) void = undefined;
var stall_state: std.atomic.Value(enum(u8) { before, during, after }) = .init(.before);

extern "c" fn atexit(handler: *const fn () callconv(.c) void) c_int;
extern "c" fn usleep(microseconds: c_uint) c_int;

/// 0 if it is not set.
fn number(name: [*:0]const u8) i32 {
    return std.fmt.parseInt(i32, std.mem.span(std.c.getenv(name) orelse return 0), 10) catch unreachable;
}

fn stall(file: [*:0]const u8) void {
    if (stall_state.cmpxchgStrong(.before, .during, .seq_cst, .seq_cst) != null) return;
    _ = atexit(destroyStatic);
    _ = std.c.fclose(std.c.fopen(file, "w").?);
    _ = usleep(500_000);
    stall_state.store(.after, .seq_cst);
}

fn destroyStatic() callconv(.c) void {
    if (stall_state.load(.seq_cst) == .during) std.c.abort();
}

fn disguisedProperties(device: usize, properties: *vk.PhysicalDeviceProperties) callconv(.c) void {
    get_properties(device, properties);
    properties.deviceType = vk.PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

fn moreDisguisedProperties(device: usize, properties: *vk.PhysicalDeviceProperties2) callconv(.c) void {
    const Link = extern struct { sType: u32, pNext: ?*anyopaque };
    const DotProduct = vk.PhysicalDeviceShaderIntegerDotProductProperties;
    get_more_properties(device, properties);
    var next = properties.pNext;
    while (next) |address| {
        const link: *Link = @ptrCast(@alignCast(address));
        if (link.sType == (vk.PhysicalDeviceVulkan12Properties{}).sType) {
            const core: *vk.PhysicalDeviceVulkan12Properties = @ptrCast(link);
            core.driverID = @intCast(number("MOCK_DRIVER"));
            core.conformanceVersion = .{ .major = @intCast(number("MOCK_CONFORMANCE")) };
        } else if (link.sType == (DotProduct{}).sType) {
            const dot_product: *DotProduct = @ptrCast(link);
            dot_product.integerDotProduct4x8BitPackedMixedSignednessAccelerated = @intCast(number("MOCK_DOT_PRODUCT"));
        }
        next = link.pNext;
    }
}

fn faulty(comptime index: usize) Command {
    const name: []const u8 = can_run_out[index];
    return struct {
        fn call(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) callconv(.c) vk.Result {
            const chosen = if (std.c.getenv("MOCK_COMMAND")) |one| std.mem.span(one) else name;
            if (!std.mem.eql(u8, name, chosen)) return real_commands[index](a, b, c, d, e, f);
            if (std.c.getenv("MOCK_STALL")) |file| stall(file);
            const result = number("MOCK_RESULT");
            // A run of polls, whose length depends on timing, counts as one call.
            const polls = comptime std.mem.eql(u8, name, "vkGetSemaphoreCounterValue");
            defer was_polling = polls;
            if (result != vk.ERROR_DEVICE_LOST or index < can_lose.len) {
                calls += @intFromBool(!(polls and was_polling));
                const past = calls - number("MOCK_SKIP");
                if (past > 0 and past <= number("MOCK_COUNT")) {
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
    if (number("MOCK_DRIVER") != 0 and std.mem.eql(u8, name, "vkGetPhysicalDeviceProperties")) {
        get_properties = @ptrCast(@alignCast(real));
        return &disguisedProperties;
    }
    if (number("MOCK_DRIVER") != 0 and std.mem.eql(u8, name, "vkGetPhysicalDeviceProperties2")) {
        get_more_properties = @ptrCast(@alignCast(real));
        return &moreDisguisedProperties;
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

/// Like some builds of MoltenVK, it exports only a driver's name for this.
export fn vk_icdGetInstanceProcAddr(instance: usize, name: [*:0]const u8) ?*const anyopaque {
    const loader = std.c.dlopen(std.c.getenv("MOCK_LOADER").?, .{ .NOW = true }).?;
    const get: GetAddress = @ptrCast(@alignCast(std.c.dlsym(loader, "vkGetInstanceProcAddr").?));
    return intercept(get(instance, name), std.mem.span(name));
}
