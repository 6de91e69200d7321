//! The part of Vulkan's C interface that the backend uses, under Khronos's names less their prefix.
//! `unused` fields stand for runs of members that are never touched. header_check.zig compares it all with the headers.

pub const Result = i32;

pub const Instance = enum(u64) { null, _ };
pub const PhysicalDevice = enum(u64) { null, _ };
pub const Device = enum(u64) { null, _ };
pub const Queue = enum(u64) { null, _ };
pub const CommandBuffer = enum(u64) { null, _ };
pub const CommandPool = enum(u64) { null, _ };
pub const Buffer = enum(u64) { null, _ };
pub const DeviceMemory = enum(u64) { null, _ };
pub const Semaphore = enum(u64) { null, _ };
pub const Fence = enum(u64) { null, _ };
pub const QueryPool = enum(u64) { null, _ };
pub const ShaderModule = enum(u64) { null, _ };
pub const Pipeline = enum(u64) { null, _ };
pub const PipelineCache = enum(u64) { null, _ };
pub const PipelineLayout = enum(u64) { null, _ };
pub const DescriptorSetLayout = enum(u64) { null, _ };
pub const DescriptorPool = enum(u64) { null, _ };
pub const DescriptorSet = enum(u64) { null, _ };
pub const DebugUtilsMessengerEXT = enum(u64) { null, _ };

pub const SUCCESS = 0;
pub const TIMEOUT = 2;
pub const INCOMPLETE = 5;
pub const ERROR_OUT_OF_HOST_MEMORY = -1;
pub const ERROR_OUT_OF_DEVICE_MEMORY = -2;
pub const ERROR_DEVICE_LOST = -4;
pub const ERROR_LAYER_NOT_PRESENT = -6;
pub const ERROR_INCOMPATIBLE_DRIVER = -9;
pub const ERROR_TOO_MANY_OBJECTS = -10;
pub const ERROR_MEMORY_MAP_FAILED = -5;
pub const API_VERSION_1_2 = 0x402000;
pub const API_VERSION_1_3 = 0x403000;
pub const WHOLE_SIZE = 0xffffffffffffffff;

pub const INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR = 0x1;
pub const LAYER_SETTING_TYPE_INT32_EXT = 1;
pub const VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT = 4;
pub const DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT = 0x100;
pub const DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT = 0x1000;
pub const DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT = 0x2;

pub const VENDOR_ID_MESA = 0x10005;
pub const DRIVER_ID_AMD_PROPRIETARY = 1;
pub const DRIVER_ID_AMD_OPEN_SOURCE = 2;
pub const DRIVER_ID_MOLTENVK = 14;
pub const PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU = 1;
pub const PHYSICAL_DEVICE_TYPE_DISCRETE_GPU = 2;
pub const PHYSICAL_DEVICE_TYPE_CPU = 4;
pub const QUEUE_GRAPHICS_BIT = 0x1;
pub const QUEUE_COMPUTE_BIT = 0x2;
pub const SHADER_STAGE_COMPUTE_BIT = 0x20;
pub const SUBGROUP_FEATURE_VOTE_BIT = 0x2;
pub const SUBGROUP_FEATURE_SHUFFLE_BIT = 0x10;
pub const SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE = 2;
pub const COMPONENT_TYPE_FLOAT16_KHR = 0;
pub const COMPONENT_TYPE_FLOAT32_KHR = 1;
pub const COMPONENT_TYPE_BFLOAT16_KHR = 1000141000;
pub const SCOPE_SUBGROUP_KHR = 3;

pub const MEMORY_PROPERTY_DEVICE_LOCAL_BIT = 0x1;
pub const MEMORY_PROPERTY_HOST_VISIBLE_BIT = 0x2;
pub const MEMORY_PROPERTY_HOST_COHERENT_BIT = 0x4;
pub const MEMORY_PROPERTY_HOST_CACHED_BIT = 0x8;
pub const MEMORY_HEAP_DEVICE_LOCAL_BIT = 0x1;
pub const MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT = 0x2;

pub const BUFFER_USAGE_TRANSFER_SRC_BIT = 0x1;
pub const BUFFER_USAGE_TRANSFER_DST_BIT = 0x2;
pub const BUFFER_USAGE_UNIFORM_BUFFER_BIT = 0x10;
pub const BUFFER_USAGE_STORAGE_BUFFER_BIT = 0x20;
pub const BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT = 0x20000;

pub const PIPELINE_STAGE_COMPUTE_SHADER_BIT = 0x800;
pub const PIPELINE_STAGE_TRANSFER_BIT = 0x1000;
pub const PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT = 0x2000;
pub const PIPELINE_STAGE_HOST_BIT = 0x4000;
pub const ACCESS_SHADER_READ_BIT = 0x20;
pub const ACCESS_SHADER_WRITE_BIT = 0x40;
pub const ACCESS_TRANSFER_READ_BIT = 0x800;
pub const ACCESS_TRANSFER_WRITE_BIT = 0x1000;
pub const ACCESS_HOST_READ_BIT = 0x2000;

pub const COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT = 0x2;
pub const COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT = 0x1;
pub const SEMAPHORE_TYPE_TIMELINE = 1;
pub const QUERY_TYPE_TIMESTAMP = 2;
pub const QUERY_RESULT_64_BIT = 0x1;
pub const QUERY_RESULT_WAIT_BIT = 0x2;
pub const PIPELINE_BIND_POINT_COMPUTE = 1;
pub const PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT = 0x2;
pub const DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC = 8;

pub const ApplicationInfo = extern struct {
    sType: u32 = 0,
    pNext: ?*const anyopaque = null,
    pApplicationName: ?[*:0]const u8 = null,
    applicationVersion: u32 = 0,
    pEngineName: ?[*:0]const u8 = null,
    engineVersion: u32 = 0,
    apiVersion: u32 = 0,
};

pub const InstanceCreateInfo = extern struct {
    sType: u32 = 1,
    pNext: ?*const anyopaque = null,
    flags: u32 = 0,
    pApplicationInfo: ?*const ApplicationInfo = null,
    enabledLayerCount: u32 = 0,
    ppEnabledLayerNames: ?[*]const [*:0]const u8 = null,
    enabledExtensionCount: u32 = 0,
    ppEnabledExtensionNames: ?[*]const [*:0]const u8 = null,
};

pub const ExtensionProperties = extern struct {
    extensionName: [256]u8 = @splat(0),
    specVersion: u32 = 0,
};

pub const LayerSettingEXT = extern struct {
    pLayerName: ?[*:0]const u8 = null,
    pSettingName: ?[*:0]const u8 = null,
    type: u32 = 0,
    valueCount: u32 = 0,
    pValues: ?*const anyopaque = null,
};

pub const LayerSettingsCreateInfoEXT = extern struct {
    sType: u32 = 1000496000,
    pNext: ?*const anyopaque = null,
    settingCount: u32 = 0,
    pSettings: ?*const LayerSettingEXT = null,
};

pub const ValidationFeaturesEXT = extern struct {
    sType: u32 = 1000247000,
    pNext: ?*const anyopaque = null,
    enabledValidationFeatureCount: u32 = 0,
    pEnabledValidationFeatures: ?*const u32 = null,
    disabledValidationFeatureCount: u32 = 0,
    pDisabledValidationFeatures: ?*const u32 = null,
};

pub const DebugUtilsMessengerCreateInfoEXT = extern struct {
    sType: u32 = 1000128004,
    pNext: ?*const anyopaque = null,
    flags: u32 = 0,
    messageSeverity: u32 = 0,
    messageType: u32 = 0,
    pfnUserCallback: ?*const anyopaque = null,
    pUserData: ?*anyopaque = null,
};

pub const DebugUtilsMessengerCallbackDataEXT = extern struct {
    sType: u32 = 1000128003,
    pNext: ?*const anyopaque = null,
    unused0: [2]u32 = @splat(0),
    pMessageIdName: ?[*:0]const u8 = null,
    unused1: [2]u32 = @splat(0),
    pMessage: ?[*:0]const u8 = null,
    unused2: [12]u32 = @splat(0),
};

pub const PhysicalDeviceLimits = extern struct {
    unused0: [9]u32 = @splat(0),
    maxMemoryAllocationCount: u32 = 0,
    unused1: [44]u32 = @splat(0),
    maxComputeSharedMemorySize: u32 = 0,
    maxComputeWorkGroupCount: [3]u32 = @splat(0),
    maxComputeWorkGroupInvocations: u32 = 0,
    maxComputeWorkGroupSize: [3]u32 = @splat(0),
    unused2: [18]u32 = @splat(0),
    minUniformBufferOffsetAlignment: u64 = 0,
    unused3: [24]u32 = @splat(0),
    timestampPeriod: f32 = 0,
    unused4: [19]u32 = @splat(0),
};

pub const PhysicalDeviceProperties = extern struct {
    apiVersion: u32 = 0,
    driverVersion: u32 = 0,
    vendorID: u32 = 0,
    deviceID: u32 = 0,
    deviceType: u32 = 0,
    deviceName: [256]u8 = @splat(0),
    pipelineCacheUUID: [16]u8 = @splat(0),
    limits: PhysicalDeviceLimits = .{},
    unused0: [6]u32 = @splat(0),
};

pub const PhysicalDeviceProperties2 = extern struct {
    sType: u32 = 1000059001,
    pNext: ?*anyopaque = null,
    properties: PhysicalDeviceProperties = .{},
};

pub const PhysicalDeviceVulkan11Properties = extern struct {
    sType: u32 = 50,
    pNext: ?*anyopaque = null,
    unused0: [12]u32 = @splat(0),
    subgroupSize: u32 = 0,
    subgroupSupportedStages: u32 = 0,
    subgroupSupportedOperations: u32 = 0,
    unused1: [7]u32 = @splat(0),
    maxMemoryAllocationSize: u64 = 0,
};

pub const ConformanceVersion = extern struct {
    major: u8 = 0,
    unused0: [3]u8 = @splat(0),
};

pub const PhysicalDeviceVulkan12Properties = extern struct {
    sType: u32 = 52,
    pNext: ?*anyopaque = null,
    driverID: u32 = 0,
    unused0: [128]u32 = @splat(0),
    conformanceVersion: ConformanceVersion = .{},
    denormBehaviorIndependence: u32 = 0,
    unused1: [2]u32 = @splat(0),
    shaderSignedZeroInfNanPreserveFloat32: u32 = 0,
    unused2: [1]u32 = @splat(0),
    shaderDenormPreserveFloat16: u32 = 0,
    shaderDenormPreserveFloat32: u32 = 0,
    unused3: [39]u32 = @splat(0),
    maxTimelineSemaphoreValueDifference: u64 = 0,
    unused4: [2]u32 = @splat(0),
};

pub const PhysicalDeviceShaderIntegerDotProductFeatures = extern struct {
    sType: u32 = 1000280000,
    pNext: ?*anyopaque = null,
    shaderIntegerDotProduct: u32 = 0,
};

pub const PhysicalDeviceShaderIntegerDotProductProperties = extern struct {
    sType: u32 = 1000280001,
    pNext: ?*anyopaque = null,
    unused0: [5]u32 = @splat(0),
    integerDotProduct4x8BitPackedMixedSignednessAccelerated: u32 = 0,
    unused1: [24]u32 = @splat(0),
};

pub const PhysicalDeviceMaintenance4Properties = extern struct {
    sType: u32 = 1000413001,
    pNext: ?*anyopaque = null,
    maxBufferSize: u64 = 0,
};

pub const PhysicalDeviceSubgroupSizeControlProperties = extern struct {
    sType: u32 = 1000225000,
    pNext: ?*anyopaque = null,
    minSubgroupSize: u32 = 0,
    maxSubgroupSize: u32 = 0,
    maxComputeWorkgroupSubgroups: u32 = 0,
    requiredSubgroupSizeStages: u32 = 0,
};

pub const PhysicalDeviceShaderSMBuiltinsPropertiesNV = extern struct {
    sType: u32 = 1000154001,
    pNext: ?*anyopaque = null,
    shaderSMCount: u32 = 0,
    shaderWarpsPerSM: u32 = 0,
};

pub const PhysicalDeviceShaderCorePropertiesAMD = extern struct {
    sType: u32 = 1000185000,
    pNext: ?*anyopaque = null,
    shaderEngineCount: u32 = 0,
    shaderArraysPerEngineCount: u32 = 0,
    computeUnitsPerShaderArray: u32 = 0,
    unused0: [11]u32 = @splat(0),
};

pub const PhysicalDeviceFeatures2 = extern struct {
    sType: u32 = 1000059000,
    pNext: ?*anyopaque = null,
    unused0: [56]u32 = @splat(0),
};

pub const PhysicalDeviceVulkan12Features = extern struct {
    sType: u32 = 51,
    pNext: ?*anyopaque = null,
    unused0: [7]u32 = @splat(0),
    shaderFloat16: u32 = 0,
    unused1: [29]u32 = @splat(0),
    timelineSemaphore: u32 = 0,
    bufferDeviceAddress: u32 = 0,
    unused2: [2]u32 = @splat(0),
    vulkanMemoryModel: u32 = 0,
    vulkanMemoryModelDeviceScope: u32 = 0,
    unused3: [5]u32 = @splat(0),
};

pub const PhysicalDeviceSubgroupSizeControlFeatures = extern struct {
    sType: u32 = 1000225002,
    pNext: ?*anyopaque = null,
    subgroupSizeControl: u32 = 0,
    computeFullSubgroups: u32 = 0,
};

pub const PhysicalDeviceCooperativeMatrixFeaturesKHR = extern struct {
    sType: u32 = 1000506000,
    pNext: ?*anyopaque = null,
    cooperativeMatrix: u32 = 0,
    cooperativeMatrixRobustBufferAccess: u32 = 0,
};

pub const PhysicalDeviceShaderBfloat16FeaturesKHR = extern struct {
    sType: u32 = 1000141000,
    pNext: ?*anyopaque = null,
    shaderBFloat16Type: u32 = 0,
    shaderBFloat16DotProduct: u32 = 0,
    shaderBFloat16CooperativeMatrix: u32 = 0,
};

pub const CooperativeMatrixPropertiesKHR = extern struct {
    sType: u32 = 1000506001,
    pNext: ?*anyopaque = null,
    MSize: u32 = 0,
    NSize: u32 = 0,
    KSize: u32 = 0,
    AType: u32 = 0,
    BType: u32 = 0,
    CType: u32 = 0,
    ResultType: u32 = 0,
    saturatingAccumulation: u32 = 0,
    scope: u32 = 0,
};

pub const MemoryType = extern struct {
    propertyFlags: u32 = 0,
    heapIndex: u32 = 0,
};

pub const MemoryHeap = extern struct {
    size: u64 = 0,
    flags: u32 = 0,
};

pub const PhysicalDeviceMemoryProperties = extern struct {
    memoryTypeCount: u32 = 0,
    memoryTypes: [32]MemoryType = @splat(.{}),
    memoryHeapCount: u32 = 0,
    memoryHeaps: [16]MemoryHeap = @splat(.{}),
};

pub const QueueFamilyProperties = extern struct {
    queueFlags: u32 = 0,
    unused0: [1]u32 = @splat(0),
    timestampValidBits: u32 = 0,
    unused1: [3]u32 = @splat(0),
};

pub const DeviceQueueCreateInfo = extern struct {
    sType: u32 = 2,
    pNext: ?*const anyopaque = null,
    flags: u32 = 0,
    queueFamilyIndex: u32 = 0,
    queueCount: u32 = 0,
    pQueuePriorities: ?*const f32 = null,
};

pub const DeviceCreateInfo = extern struct {
    sType: u32 = 3,
    pNext: ?*const anyopaque = null,
    flags: u32 = 0,
    queueCreateInfoCount: u32 = 0,
    pQueueCreateInfos: ?*const DeviceQueueCreateInfo = null,
    enabledLayerCount: u32 = 0,
    ppEnabledLayerNames: ?[*]const [*:0]const u8 = null,
    enabledExtensionCount: u32 = 0,
    ppEnabledExtensionNames: ?[*]const [*:0]const u8 = null,
    pEnabledFeatures: ?*const anyopaque = null,
};

pub const BufferCreateInfo = extern struct {
    sType: u32 = 12,
    pNext: ?*const anyopaque = null,
    flags: u32 = 0,
    size: u64 = 0,
    usage: u32 = 0,
    sharingMode: u32 = 0,
    queueFamilyIndexCount: u32 = 0,
    pQueueFamilyIndices: ?*const u32 = null,
};

pub const MemoryRequirements = extern struct {
    size: u64 = 0,
    alignment: u64 = 0,
    memoryTypeBits: u32 = 0,
};

pub const MemoryAllocateInfo = extern struct {
    sType: u32 = 5,
    pNext: ?*const anyopaque = null,
    allocationSize: u64 = 0,
    memoryTypeIndex: u32 = 0,
};

pub const MemoryAllocateFlagsInfo = extern struct {
    sType: u32 = 1000060000,
    pNext: ?*const anyopaque = null,
    flags: u32 = 0,
    deviceMask: u32 = 0,
};

pub const BufferDeviceAddressInfo = extern struct {
    sType: u32 = 1000244001,
    pNext: ?*const anyopaque = null,
    buffer: Buffer = .null,
};

pub const MappedMemoryRange = extern struct {
    sType: u32 = 6,
    pNext: ?*const anyopaque = null,
    memory: DeviceMemory = .null,
    offset: u64 = 0,
    size: u64 = 0,
};

pub const BufferCopy = extern struct {
    srcOffset: u64 = 0,
    dstOffset: u64 = 0,
    size: u64 = 0,
};

pub const MemoryBarrier = extern struct {
    sType: u32 = 46,
    pNext: ?*const anyopaque = null,
    srcAccessMask: u32 = 0,
    dstAccessMask: u32 = 0,
};

pub const CommandPoolCreateInfo = extern struct {
    sType: u32 = 39,
    pNext: ?*const anyopaque = null,
    flags: u32 = 0,
    queueFamilyIndex: u32 = 0,
};

pub const CommandBufferAllocateInfo = extern struct {
    sType: u32 = 40,
    pNext: ?*const anyopaque = null,
    commandPool: CommandPool = .null,
    level: u32 = 0,
    commandBufferCount: u32 = 0,
};

pub const CommandBufferBeginInfo = extern struct {
    sType: u32 = 42,
    pNext: ?*const anyopaque = null,
    flags: u32 = 0,
    pInheritanceInfo: ?*const anyopaque = null,
};

pub const SubmitInfo = extern struct {
    sType: u32 = 4,
    pNext: ?*const anyopaque = null,
    waitSemaphoreCount: u32 = 0,
    pWaitSemaphores: ?*const Semaphore = null,
    pWaitDstStageMask: ?*const u32 = null,
    commandBufferCount: u32 = 0,
    pCommandBuffers: ?[*]const CommandBuffer = null,
    signalSemaphoreCount: u32 = 0,
    pSignalSemaphores: ?*const Semaphore = null,
};

pub const TimelineSemaphoreSubmitInfo = extern struct {
    sType: u32 = 1000207003,
    pNext: ?*const anyopaque = null,
    waitSemaphoreValueCount: u32 = 0,
    pWaitSemaphoreValues: ?*const u64 = null,
    signalSemaphoreValueCount: u32 = 0,
    pSignalSemaphoreValues: ?*const u64 = null,
};

pub const SemaphoreCreateInfo = extern struct {
    sType: u32 = 9,
    pNext: ?*const anyopaque = null,
    flags: u32 = 0,
};

pub const SemaphoreTypeCreateInfo = extern struct {
    sType: u32 = 1000207002,
    pNext: ?*const anyopaque = null,
    semaphoreType: u32 = 0,
    initialValue: u64 = 0,
};

pub const SemaphoreWaitInfo = extern struct {
    sType: u32 = 1000207004,
    pNext: ?*const anyopaque = null,
    flags: u32 = 0,
    semaphoreCount: u32 = 0,
    pSemaphores: ?*const Semaphore = null,
    pValues: ?*const u64 = null,
};

pub const QueryPoolCreateInfo = extern struct {
    sType: u32 = 11,
    pNext: ?*const anyopaque = null,
    flags: u32 = 0,
    queryType: u32 = 0,
    queryCount: u32 = 0,
    pipelineStatistics: u32 = 0,
};

pub const ShaderModuleCreateInfo = extern struct {
    sType: u32 = 16,
    pNext: ?*const anyopaque = null,
    flags: u32 = 0,
    codeSize: usize = 0,
    pCode: ?[*]const u32 = null,
};

pub const PipelineShaderStageRequiredSubgroupSizeCreateInfo = extern struct {
    sType: u32 = 1000225001,
    pNext: ?*const anyopaque = null,
    requiredSubgroupSize: u32 = 0,
};

pub const PipelineShaderStageCreateInfo = extern struct {
    sType: u32 = 18,
    pNext: ?*const anyopaque = null,
    flags: u32 = 0,
    stage: u32 = 0,
    module: ShaderModule = .null,
    pName: ?[*:0]const u8 = null,
    pSpecializationInfo: ?*const anyopaque = null,
};

pub const ComputePipelineCreateInfo = extern struct {
    sType: u32 = 29,
    pNext: ?*const anyopaque = null,
    flags: u32 = 0,
    stage: PipelineShaderStageCreateInfo = .{},
    layout: PipelineLayout = .null,
    basePipelineHandle: Pipeline = .null,
    basePipelineIndex: i32 = 0,
};

pub const PipelineCacheCreateInfo = extern struct {
    sType: u32 = 17,
    pNext: ?*const anyopaque = null,
    flags: u32 = 0,
    initialDataSize: usize = 0,
    pInitialData: ?*const anyopaque = null,
};

pub const PushConstantRange = extern struct {
    stageFlags: u32 = 0,
    offset: u32 = 0,
    size: u32 = 0,
};

pub const PipelineLayoutCreateInfo = extern struct {
    sType: u32 = 30,
    pNext: ?*const anyopaque = null,
    flags: u32 = 0,
    setLayoutCount: u32 = 0,
    pSetLayouts: ?*const DescriptorSetLayout = null,
    pushConstantRangeCount: u32 = 0,
    pPushConstantRanges: ?*const PushConstantRange = null,
};

pub const DescriptorSetLayoutBinding = extern struct {
    binding: u32 = 0,
    descriptorType: u32 = 0,
    descriptorCount: u32 = 0,
    stageFlags: u32 = 0,
    pImmutableSamplers: ?*const anyopaque = null,
};

pub const DescriptorSetLayoutCreateInfo = extern struct {
    sType: u32 = 32,
    pNext: ?*const anyopaque = null,
    flags: u32 = 0,
    bindingCount: u32 = 0,
    pBindings: ?*const DescriptorSetLayoutBinding = null,
};

pub const DescriptorPoolSize = extern struct {
    type: u32 = 0,
    descriptorCount: u32 = 0,
};

pub const DescriptorPoolCreateInfo = extern struct {
    sType: u32 = 33,
    pNext: ?*const anyopaque = null,
    flags: u32 = 0,
    maxSets: u32 = 0,
    poolSizeCount: u32 = 0,
    pPoolSizes: ?*const DescriptorPoolSize = null,
};

pub const DescriptorSetAllocateInfo = extern struct {
    sType: u32 = 34,
    pNext: ?*const anyopaque = null,
    descriptorPool: DescriptorPool = .null,
    descriptorSetCount: u32 = 0,
    pSetLayouts: ?*const DescriptorSetLayout = null,
};

pub const DescriptorBufferInfo = extern struct {
    buffer: Buffer = .null,
    offset: u64 = 0,
    range: u64 = 0,
};

pub const WriteDescriptorSet = extern struct {
    sType: u32 = 35,
    pNext: ?*const anyopaque = null,
    dstSet: DescriptorSet = .null,
    dstBinding: u32 = 0,
    dstArrayElement: u32 = 0,
    descriptorCount: u32 = 0,
    descriptorType: u32 = 0,
    pImageInfo: ?*const anyopaque = null,
    pBufferInfo: ?*const DescriptorBufferInfo = null,
    pTexelBufferView: ?*const anyopaque = null,
};

pub const LoaderCommands = struct {
    CreateInstance: *const fn (?*const InstanceCreateInfo, ?*const anyopaque, ?*Instance) callconv(.c) Result,
    EnumerateInstanceExtensionProperties: *const fn (
        ?[*:0]const u8,
        ?*u32,
        ?[*]ExtensionProperties,
    ) callconv(.c) Result,
};

pub const InstanceCommands = struct {
    DestroyInstance: *const fn (Instance, ?*const anyopaque) callconv(.c) void,
    EnumeratePhysicalDevices: *const fn (Instance, ?*u32, ?[*]PhysicalDevice) callconv(.c) Result,
    GetPhysicalDeviceProperties: *const fn (PhysicalDevice, ?*PhysicalDeviceProperties) callconv(.c) void,
    GetPhysicalDeviceProperties2: *const fn (PhysicalDevice, ?*PhysicalDeviceProperties2) callconv(.c) void,
    GetPhysicalDeviceFeatures2: *const fn (PhysicalDevice, ?*PhysicalDeviceFeatures2) callconv(.c) void,
    GetPhysicalDeviceMemoryProperties: *const fn (PhysicalDevice, ?*PhysicalDeviceMemoryProperties) callconv(.c) void,
    GetPhysicalDeviceQueueFamilyProperties: *const fn (
        PhysicalDevice,
        ?*u32,
        ?[*]QueueFamilyProperties,
    ) callconv(.c) void,
    EnumerateDeviceExtensionProperties: *const fn (
        PhysicalDevice,
        ?[*:0]const u8,
        ?*u32,
        ?[*]ExtensionProperties,
    ) callconv(.c) Result,
    CreateDevice: *const fn (PhysicalDevice, ?*const DeviceCreateInfo, ?*const anyopaque, ?*Device) callconv(.c) Result,
    GetDeviceProcAddr: *const fn (Device, ?[*:0]const u8) callconv(.c) ?*const anyopaque,
    GetPhysicalDeviceCooperativeMatrixPropertiesKHR: ?*const fn (
        PhysicalDevice,
        ?*u32,
        ?[*]CooperativeMatrixPropertiesKHR,
    ) callconv(.c) Result,
    CreateDebugUtilsMessengerEXT: ?*const fn (
        Instance,
        ?*const DebugUtilsMessengerCreateInfoEXT,
        ?*const anyopaque,
        ?*DebugUtilsMessengerEXT,
    ) callconv(.c) Result,
    DestroyDebugUtilsMessengerEXT: ?*const fn (Instance, DebugUtilsMessengerEXT, ?*const anyopaque) callconv(.c) void,
};

pub const DeviceCommands = struct {
    DestroyDevice: *const fn (Device, ?*const anyopaque) callconv(.c) void,
    DeviceWaitIdle: *const fn (Device) callconv(.c) Result,
    GetDeviceQueue: *const fn (Device, u32, u32, ?*Queue) callconv(.c) void,
    QueueSubmit: *const fn (Queue, u32, ?*const SubmitInfo, Fence) callconv(.c) Result,
    CreateBuffer: *const fn (Device, ?*const BufferCreateInfo, ?*const anyopaque, ?*Buffer) callconv(.c) Result,
    DestroyBuffer: *const fn (Device, Buffer, ?*const anyopaque) callconv(.c) void,
    GetBufferMemoryRequirements: *const fn (Device, Buffer, ?*MemoryRequirements) callconv(.c) void,
    AllocateMemory: *const fn (
        Device,
        ?*const MemoryAllocateInfo,
        ?*const anyopaque,
        ?*DeviceMemory,
    ) callconv(.c) Result,
    FreeMemory: *const fn (Device, DeviceMemory, ?*const anyopaque) callconv(.c) void,
    BindBufferMemory: *const fn (Device, Buffer, DeviceMemory, u64) callconv(.c) Result,
    MapMemory: *const fn (Device, DeviceMemory, u64, u64, u32, *?[*]u8) callconv(.c) Result,
    FlushMappedMemoryRanges: *const fn (Device, u32, ?*const MappedMemoryRange) callconv(.c) Result,
    InvalidateMappedMemoryRanges: *const fn (Device, u32, ?*const MappedMemoryRange) callconv(.c) Result,
    GetBufferDeviceAddress: *const fn (Device, ?*const BufferDeviceAddressInfo) callconv(.c) u64,
    CreateSemaphore: *const fn (
        Device,
        ?*const SemaphoreCreateInfo,
        ?*const anyopaque,
        ?*Semaphore,
    ) callconv(.c) Result,
    DestroySemaphore: *const fn (Device, Semaphore, ?*const anyopaque) callconv(.c) void,
    WaitSemaphores: *const fn (Device, ?*const SemaphoreWaitInfo, u64) callconv(.c) Result,
    GetSemaphoreCounterValue: *const fn (Device, Semaphore, ?*u64) callconv(.c) Result,
    CreateCommandPool: *const fn (
        Device,
        ?*const CommandPoolCreateInfo,
        ?*const anyopaque,
        ?*CommandPool,
    ) callconv(.c) Result,
    DestroyCommandPool: *const fn (Device, CommandPool, ?*const anyopaque) callconv(.c) void,
    AllocateCommandBuffers: *const fn (Device, ?*const CommandBufferAllocateInfo, ?*CommandBuffer) callconv(.c) Result,
    FreeCommandBuffers: *const fn (Device, CommandPool, u32, ?*const CommandBuffer) callconv(.c) void,
    BeginCommandBuffer: *const fn (CommandBuffer, ?*const CommandBufferBeginInfo) callconv(.c) Result,
    EndCommandBuffer: *const fn (CommandBuffer) callconv(.c) Result,
    CreateQueryPool: *const fn (
        Device,
        ?*const QueryPoolCreateInfo,
        ?*const anyopaque,
        ?*QueryPool,
    ) callconv(.c) Result,
    DestroyQueryPool: *const fn (Device, QueryPool, ?*const anyopaque) callconv(.c) void,
    GetQueryPoolResults: *const fn (Device, QueryPool, u32, u32, usize, ?*anyopaque, u64, u32) callconv(.c) Result,
    CreateShaderModule: *const fn (
        Device,
        ?*const ShaderModuleCreateInfo,
        ?*const anyopaque,
        ?*ShaderModule,
    ) callconv(.c) Result,
    DestroyShaderModule: *const fn (Device, ShaderModule, ?*const anyopaque) callconv(.c) void,
    CreateComputePipelines: *const fn (
        Device,
        PipelineCache,
        u32,
        ?*const ComputePipelineCreateInfo,
        ?*const anyopaque,
        ?*Pipeline,
    ) callconv(.c) Result,
    DestroyPipeline: *const fn (Device, Pipeline, ?*const anyopaque) callconv(.c) void,
    CreatePipelineCache: *const fn (
        Device,
        ?*const PipelineCacheCreateInfo,
        ?*const anyopaque,
        ?*PipelineCache,
    ) callconv(.c) Result,
    DestroyPipelineCache: *const fn (Device, PipelineCache, ?*const anyopaque) callconv(.c) void,
    GetPipelineCacheData: *const fn (Device, PipelineCache, ?*usize, ?*anyopaque) callconv(.c) Result,
    CreatePipelineLayout: *const fn (
        Device,
        ?*const PipelineLayoutCreateInfo,
        ?*const anyopaque,
        ?*PipelineLayout,
    ) callconv(.c) Result,
    DestroyPipelineLayout: *const fn (Device, PipelineLayout, ?*const anyopaque) callconv(.c) void,
    CreateDescriptorSetLayout: *const fn (
        Device,
        ?*const DescriptorSetLayoutCreateInfo,
        ?*const anyopaque,
        ?*DescriptorSetLayout,
    ) callconv(.c) Result,
    DestroyDescriptorSetLayout: *const fn (Device, DescriptorSetLayout, ?*const anyopaque) callconv(.c) void,
    CreateDescriptorPool: *const fn (
        Device,
        ?*const DescriptorPoolCreateInfo,
        ?*const anyopaque,
        ?*DescriptorPool,
    ) callconv(.c) Result,
    DestroyDescriptorPool: *const fn (Device, DescriptorPool, ?*const anyopaque) callconv(.c) void,
    AllocateDescriptorSets: *const fn (Device, ?*const DescriptorSetAllocateInfo, ?*DescriptorSet) callconv(.c) Result,
    UpdateDescriptorSets: *const fn (Device, u32, ?*const WriteDescriptorSet, u32, ?*const anyopaque) callconv(.c) void,
    CmdBindPipeline: *const fn (CommandBuffer, u32, Pipeline) callconv(.c) void,
    CmdBindDescriptorSets: *const fn (
        CommandBuffer,
        u32,
        PipelineLayout,
        u32,
        u32,
        ?*const DescriptorSet,
        u32,
        ?*const u32,
    ) callconv(.c) void,
    CmdPushConstants: *const fn (CommandBuffer, PipelineLayout, u32, u32, u32, ?*const anyopaque) callconv(.c) void,
    CmdDispatch: *const fn (CommandBuffer, u32, u32, u32) callconv(.c) void,
    CmdPipelineBarrier: *const fn (
        CommandBuffer,
        u32,
        u32,
        u32,
        u32,
        ?*const MemoryBarrier,
        u32,
        ?*const anyopaque,
        u32,
        ?*const anyopaque,
    ) callconv(.c) void,
    CmdCopyBuffer: *const fn (CommandBuffer, Buffer, Buffer, u32, ?*const BufferCopy) callconv(.c) void,
    CmdFillBuffer: *const fn (CommandBuffer, Buffer, u64, u64, u32) callconv(.c) void,
    CmdUpdateBuffer: *const fn (CommandBuffer, Buffer, u64, u64, [*]const u8) callconv(.c) void,
    CmdResetQueryPool: *const fn (CommandBuffer, QueryPool, u32, u32) callconv(.c) void,
    CmdWriteTimestamp: *const fn (CommandBuffer, u32, QueryPool, u32) callconv(.c) void,
};
