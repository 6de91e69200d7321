//! The Vulkan loader, opened at run time, and the instance made from it.

const std = @import("std");
const builtin = @import("builtin");
const failure = @import("../system/failure.zig");
const vk = @import("vk.zig");
const Error = failure.Error;
const allocator = @import("../system/heap.zig").allocator;
const fail = failure.fail;

const GetProcAddr = *const fn (vk.Instance, [*:0]const u8) callconv(.c) ?*const anyopaque;

const loader_names: []const [*:0]const u8 = switch (builtin.os.tag) {
    .windows => &.{"vulkan-1.dll"},
    .macos => &.{
        "libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib", "/usr/local/lib/libvulkan.1.dylib",
        "libMoltenVK.dylib", "/opt/homebrew/lib/libMoltenVK.dylib", "/usr/local/lib/libMoltenVK.dylib",
    },
    else => &.{ "libvulkan.so.1", "libvulkan.so" },
};

pub const install_advice = switch (builtin.os.tag) {
    .windows => "Install the current driver from your GPU's maker",
    .macos => "Install MoltenVK: brew install molten-vk",
    else => "Install your GPU's Vulkan driver (on Debian and Ubuntu: apt install libvulkan1 mesa-vulkan-drivers, " ++
        "which also has a software device)",
};

pub const Instance = struct {
    handle: vk.Instance,
    commands: vk.InstanceCommands,
    messenger: vk.DebugUtilsMessengerEXT = .null,

    pub fn init(validate: bool) Error!Instance {
        const get = openLoader() orelse
            return fail(
                error.NoDevice,
                "the Vulkan loader ({s}) was not found. {s}",
                .{ loader_names[0], install_advice },
            );
        const loader = try load(vk.LoaderCommands, get, vk.Instance.null);

        var info: vk.InstanceCreateInfo = .{ .pApplicationInfo = &.{
            .pEngineName = "Gabbro",
            .apiVersion = vk.API_VERSION_1_3,
        } };
        var names: [4][*:0]const u8 = undefined;
        var extensions: std.ArrayList([*:0]const u8) = .initBuffer(&names);
        const offered = try Extensions.list(loader.EnumerateInstanceExtensionProperties, .{null});
        defer offered.deinit();
        if (offered.has("VK_KHR_portability_enumeration")) {
            extensions.appendAssumeCapacity("VK_KHR_portability_enumeration");
            info.flags = vk.INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
        }
        if (validate) {
            extensions.appendSliceAssumeCapacity(&.{ "VK_EXT_debug_utils", "VK_EXT_validation_features" });
            info.enabledLayerCount = 1;
            info.ppEnabledLayerNames = &.{"VK_LAYER_KHRONOS_validation"};
            info.pNext = &validation_features;
        }
        // Before 1.4 MoltenVK compiles with fast math unless told, which reorders `precise` sums and ignores NaN.
        var exact_math: vk.LayerSettingsCreateInfoEXT = .{ .settingCount = 1, .pSettings = &.{
            .pLayerName = "MoltenVK",
            .pSettingName = "MVK_CONFIG_FAST_MATH_ENABLED",
            .type = vk.LAYER_SETTING_TYPE_INT32_EXT,
            .valueCount = 1,
            .pValues = &@as(i32, 0),
        } };
        if (offered.has("VK_EXT_layer_settings")) {
            extensions.appendAssumeCapacity("VK_EXT_layer_settings");
            chain(&info, &exact_math);
        }
        info.enabledExtensionCount = @intCast(extensions.items.len);
        info.ppEnabledExtensionNames = &names;

        var handle: vk.Instance = .null;
        switch (loader.CreateInstance(&info, null, &handle)) {
            vk.SUCCESS => {},
            vk.ERROR_LAYER_NOT_PRESENT => return fail(error.InvalidArgument, "GABBRO_VULKAN_VALIDATE is set, but " ++
                "Khronos's validation layer is not installed " ++
                "(on Debian and Ubuntu: apt install vulkan-validationlayers)", .{}),
            vk.ERROR_INCOMPATIBLE_DRIVER => return fail(
                error.NoDevice,
                "no Vulkan driver is installed. {s}",
                .{install_advice},
            ),
            else => |result| return fail(
                error.NoDevice,
                "Vulkan did not start (VkResult {d}). {s}",
                .{ result, install_advice },
            ),
        }
        var instance: Instance = .{ .handle = handle, .commands = try load(vk.InstanceCommands, get, handle) };
        if (validate) {
            const result =
                instance.commands.CreateDebugUtilsMessengerEXT.?(handle, &messenger_info, null, &instance.messenger);
            if (result != vk.SUCCESS) instance.messenger = .null;
        }
        return instance;
    }

    pub fn deinit(instance: *const Instance) void {
        if (instance.messenger != .null) {
            instance.commands.DestroyDebugUtilsMessengerEXT.?(instance.handle, instance.messenger, null);
        }
        instance.commands.DestroyInstance(instance.handle, null);
    }
};

/// The loader is never closed: drivers leave threads and exit handlers behind.
fn openLoader() ?GetProcAddr {
    for (loader_names) |name| {
        const is_windows = builtin.os.tag == .windows;
        const library = (if (is_windows) windows.LoadLibraryA(name) else std.c.dlopen(name, .{ .NOW = true })) orelse
            continue;
        // A driver that is opened without a loader, as MoltenVK may be, need export only the second.
        for ([_][*:0]const u8{ "vkGetInstanceProcAddr", "vk_icdGetInstanceProcAddr" }) |entry| {
            const address = if (is_windows) windows.GetProcAddress(library, entry) else std.c.dlsym(library, entry);
            return @ptrCast(@alignCast(address orelse continue));
        }
    }
    return null;
}

const windows = struct {
    extern "kernel32" fn LoadLibraryA(name: [*:0]const u8) callconv(.winapi) ?*anyopaque;
    extern "kernel32" fn GetProcAddress(module: *anyopaque, name: [*:0]const u8) callconv(.winapi) ?*anyopaque;
};

/// Looks up each field of a table of commands. Only optional ones may be missing.
pub fn load(comptime Commands: type, get: anytype, owner: anytype) Error!Commands {
    var commands: Commands = undefined;
    inline for (@typeInfo(Commands).@"struct".field_names) |name| {
        const address = get(owner, "vk" ++ name);
        if (address == null and @typeInfo(@FieldType(Commands, name)) != .optional) {
            return fail(
                error.NoDevice,
                "this Vulkan has no vk{s}, so it is older than 1.2. {s}",
                .{ name, install_advice },
            );
        }
        @field(commands, name) = @ptrCast(@alignCast(address));
    }
    return commands;
}

/// Calls a command that takes `arguments`, a count and an array, in Vulkan's two steps. The caller frees the result.
/// A broken driver lists nothing.
pub fn enumerate(comptime Item: type, blank: Item, command: anytype, arguments: anytype) Error![]Item {
    var count: u32 = 0;
    if (!try hasListed(@call(.auto, command, arguments ++ .{ &count, null }))) return &.{};
    const items = try allocator.alloc(Item, count);
    errdefer allocator.free(items);
    @memset(items, blank);
    const listed = try hasListed(@call(.auto, command, arguments ++ .{ &count, items.ptr }));
    return allocator.realloc(items, if (listed) count else 0);
}

fn hasListed(result: anytype) Error!bool {
    if (@TypeOf(result) == void) return true;
    return if (result == vk.ERROR_OUT_OF_HOST_MEMORY)
        error.OutOfMemory
    else
        result == vk.SUCCESS or result == vk.INCOMPLETE;
}

pub const Extensions = struct {
    items: []vk.ExtensionProperties,

    pub fn list(command: anytype, arguments: anytype) Error!Extensions {
        return .{ .items = try enumerate(vk.ExtensionProperties, .{}, command, arguments) };
    }

    pub fn deinit(extensions: Extensions) void {
        allocator.free(extensions.items);
    }

    pub fn has(extensions: Extensions, name: []const u8) bool {
        for (extensions.items) |*item| if (std.mem.eql(u8, std.mem.sliceTo(&item.extensionName, 0), name)) return true;
        return false;
    }
};

/// Adds `link` to the `pNext` chain of `head`.
pub fn chain(head: anytype, link: anytype) void {
    link.pNext = @constCast(head.pNext);
    head.pNext = link;
}

const validation_features: vk.ValidationFeaturesEXT = .{
    .pNext = &messenger_info,
    .enabledValidationFeatureCount = 1,
    .pEnabledValidationFeatures = &@as(u32, vk.VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT),
};

const messenger_info: vk.DebugUtilsMessengerCreateInfoEXT = .{
    .messageSeverity = vk.DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT | vk.DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
    .messageType = vk.DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
    .pfnUserCallback = &report,
};

fn report(_: u32, _: u32, data: *const vk.DebugUtilsMessengerCallbackDataEXT, _: ?*anyopaque) callconv(.c) u32 {
    var buffer: [1024]u8 = undefined;
    var stderr = std.Io.File.stderr().writerStreaming(std.Io.Threaded.global_single_threaded.io(), &buffer);
    stderr.interface.print(
        "Vulkan validation: {s}: {s}\n",
        .{ data.pMessageIdName orelse "", data.pMessage orelse "" },
    ) catch {};
    stderr.interface.flush() catch {};
    return 0;
}

test "a list holds only what the driver wrote" {
    const Driver = struct {
        fn list(written: u32, result: vk.Result, count: *u32, items: ?[*]u32) vk.Result {
            count.* = if (items == null) 3 else written;
            @memset((items orelse return vk.SUCCESS)[0..written], 7);
            return result;
        }
    };
    for ([_]struct { u32, vk.Result, []const u32 }{
        .{ 2, vk.SUCCESS, &.{ 7, 7 } },
        .{ 3, vk.INCOMPLETE, &.{ 7, 7, 7 } },
        .{ 3, vk.ERROR_INCOMPATIBLE_DRIVER, &.{} },
    }) |case| {
        const items = try enumerate(u32, 0, Driver.list, .{ case[0], case[1] });
        defer allocator.free(items);
        try std.testing.expectEqualSlices(u32, case[2], items);
    }
}
