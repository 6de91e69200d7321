// Generated from zig-src/vulkan/shaders.zig by `zig build generate`. Do not edit.
#define DIVISION_UNFUSED 0u
#define DIVISION_FUSED 1u
#define DIVISION_EXACT 2u
#define ALARM_RAISED 4288783677u
#define MOST_LOADS 32u
#define READS_AHEAD 4u
#define DIGIT_BITS 8u
layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint THREADS = 16u;
layout(constant_id = 1) const uint SUBGROUP = 16u;
layout(constant_id = 2) const bool HUGE = false;
layout(constant_id = 3) const bool SOFTWARE = false;
layout(constant_id = 4) const uint SHARED_QUADS = 16u;
layout(constant_id = 5) const uint LANES = 16u;
layout(constant_id = 6) const uint DIVISION = 16u;
layout(constant_id = 7) const bool KEEPS_F16_SUBNORMALS = false;
layout(constant_id = 8) const bool ROUNDS_TO_F16 = false;
layout(constant_id = 9) const bool COMPARES_NAN = false;

#if defined(SHADER_MAP)
layout(constant_id = 10) const bool IS_TILED = false;
layout(constant_id = 11) const uint STEPS = 16u;
layout(binding = 0, std140) uniform Parameters {
  Divisor column_tiles;
  uint first_position;
  uint rows;
  uint items;
  uvec4 table[480];
};

#elif defined(SHADER_REDUCE)
layout(constant_id = 10) const uint KIND = 16u;
layout(constant_id = 11) const uint CLASS = 16u;
layout(constant_id = 12) const uint AXIS_LANES = 16u;
layout(constant_id = 13) const bool HAS_FINALISTS = false;
layout(constant_id = 14) const bool SPREADS = false;
layout(constant_id = 15) const uint READS = 16u;
layout(binding = 0, std140) uniform Parameters {
  Divisor rows;
  Divisor inner_items;
  Divisor parts;
  Address finalists;
  uint items;
  uint size;
  uint inner;
  uint candidates;
  uint part_size;
  uint team_shift;
  uint spacing_shift;
  uint spread;
  uvec4 table[480];
};

#elif defined(SHADER_ROWS)
layout(constant_id = 10) const uint PRIMITIVE = 16u;
layout(constant_id = 11) const bool LOG = false;
layout(constant_id = 12) const bool CENTER = false;
layout(constant_id = 13) const bool HAS_PROLOGUE = false;
layout(constant_id = 14) const uint X_DTYPE = 16u;
layout(constant_id = 15) const uint GRAD_DTYPE = 16u;
layout(binding = 0, std140) uniform Parameters {
  Address xs;
  Address grads;
  Address statistics;
  uint rows;
  uint columns;
  uint team_shift;
  float share;
  float eps;
  uvec4 table[480];
};

#elif defined(SHADER_WINDOW)
#define KIND_MAX 0u
#define KIND_SUM 1u
#define KIND_DEPTHWISE 2u
#define PASS_FORWARD 0u
#define PASS_WINNERS 1u
#define PASS_INPUT_GRAD 2u
#define PASS_KERNEL_GRAD 3u
layout(constant_id = 10) const uint KIND = 16u;
layout(constant_id = 11) const uint PASS = 16u;
layout(constant_id = 12) const uint A_DTYPE = 16u;
layout(constant_id = 13) const uint B_DTYPE = 16u;
layout(constant_id = 14) const uint SIDE = 16u;
layout(constant_id = 15) const uint REACH = 16u;
layout(constant_id = 16) const bool IS_DILATED = false;
layout(constant_id = 17) const bool KNOWN_WINNERS = false;
layout(binding = 0, std140) uniform Parameters {
  Divisor channel_items;
  Divisor grid_w;
  Divisor grid_h;
  Divisor stride_h;
  Divisor stride_w;
  Divisor out_h;
  Divisor out_w;
  Address a;
  Address b;
  uvec2 image;
  uvec2 kernel;
  uvec2 dilation;
  uvec2 padding;
  uint items;
  uint channels;
  uint pixels;
  uint run;
  uvec4 table[480];
};

#elif defined(SHADER_WINOGRAD)
#define GUARD_NONE 0u
#define GUARD_CONVOLVE 1u
#define GUARD_WATCH 2u
#define GUARD_TAKE_DIRECT_SUMS 3u
layout(constant_id = 10) const uint FROM = 16u;
layout(constant_id = 11) const uint TO = 16u;
layout(constant_id = 12) const uint GUARD = 16u;
struct Direct {
  Address images;
  Address weights;
  uvec2 size;
  uvec2 padding;
  uint inputs;
  uint first_tap;
  uint tap_pitch;
  uint input_pitch;
  uint output_pitch;
};
layout(binding = 0, std140) uniform Parameters {
  Divisor channel_quads;
  Divisor tiles_w;
  Divisor tiles_h;
  Address source;
  uvec2 size;
  uvec2 padding;
  uint items;
  uint tiles;
  uint first_position;
  Address alarm;
  Address direct_sums;
  uint direct_parts;
  vec4 matrix[12];
  Direct direct;
  uvec4 table[480];
};

#elif defined(SHADER_SCAN)
layout(constant_id = 10) const uint DTYPE = 16u;
layout(constant_id = 11) const uint KIND = 16u;
layout(constant_id = 12) const bool IN_QUADS = false;
layout(constant_id = 13) const uint TEAM = 16u;
layout(constant_id = 14) const uint TERMS = 16u;
layout(binding = 0, std140) uniform Parameters {
  Divisor inner;
  Divisor runs;
  Address source;
  Address target;
  Address scanned_totals;
  uint items;
  uint size;
  uint run_size;
  bool totals_only;
};

#elif defined(SHADER_FOURIER)
#define LARGEST_FACTOR 13u
#define MOST_STAGES 4u
#define FORM_COMPLEX 0u
#define FORM_REAL 1u
#define FORM_HALF 2u
#define FORM_FOLDED 3u
#define FORM_PAIRED 4u
#define WEIGHTS_NONE 0u
#define WEIGHTS_CHIRP 1u
#define WEIGHTS_FILTER 2u
layout(constant_id = 10) const uint FACTORS_X = 16u;
layout(constant_id = 11) const uint FACTORS_Y = 16u;
layout(constant_id = 12) const uint FACTORS_Z = 16u;
layout(constant_id = 13) const uint FACTORS_W = 16u;
layout(constant_id = 14) const uint LINES = 16u;
layout(constant_id = 15) const bool IS_FIRST = false;
layout(constant_id = 16) const bool IS_WHOLE = false;
layout(constant_id = 17) const uint FROM = 16u;
layout(constant_id = 18) const uint TO = 16u;
layout(constant_id = 19) const uint SOURCE_WEIGHTS = 16u;
layout(constant_id = 20) const bool CHIRPS_TARGET = false;
layout(binding = 0, std140) uniform Parameters {
  Divisor row_items;
  Divisor span;
  Address source;
  Address target;
  Address source_weights;
  Address target_weights;
  uint items;
  uint size;
  uint source_size;
  uint target_size;
  float direction;
  float scale;
  vec4 roots[52];
};

#elif defined(SHADER_CHIRP)
layout(binding = 0, std140) uniform Parameters {
  Address target;
  uint size;
  uint samples;
  uint bins;
  float direction;
};

#elif defined(SHADER_LATTICE)
layout(binding = 0, std140) uniform Parameters {
  Address xs;
  Address skips;
  Address target;
  uint steps;
  uint states;
  uint first_turn;
  uint end_turn;
  bool backward;
};

#elif defined(SHADER_TOP_K)
layout(constant_id = 10) const uint DTYPE = 16u;
layout(constant_id = 11) const uint SLOTS = 16u;
layout(binding = 0, std140) uniform Parameters {
  Divisor columns;
  Divisor runs;
  Address xs;
  Address sorted;
  Address target;
  uint rows;
  uint k;
  uint run_shift;
  uint target_pitch;
};

#elif defined(SHADER_TOP_FEW)
layout(constant_id = 10) const uint DTYPE = 16u;
layout(constant_id = 11) const uint ROUNDS = 16u;
layout(constant_id = 12) const uint TEAM = 16u;
layout(constant_id = 13) const uint FIRSTS = 16u;
layout(binding = 0, std140) uniform Parameters {
  Divisor parts;
  Address xs;
  Address finalists;
  Address target;
  bool has_finalists;
  uint columns;
  uint candidates;
  uint k;
};

#elif defined(SHADER_RADIX)
#define KEYS_VALUES 0u
#define KEYS_INDICES 1u
#define KEYS_SORTED 2u
#define STEP_COUNT 0u
#define STEP_PLACE 1u
#define STEP_WHOLE 2u
layout(constant_id = 10) const uint DTYPE = 16u;
layout(constant_id = 11) const uint KEYS = 16u;
layout(constant_id = 12) const uint INDEX_RANK = 16u;
layout(constant_id = 13) const uint STEP = 16u;
layout(constant_id = 14) const uint ROUNDS = 16u;
layout(binding = 0, std140) uniform Parameters {
  Divisor tiles;
  Divisor lines;
  Address xs;
  Address counts;
  Address target;
  uint columns;
  uint shift;
  uint kept;
  uint inner;
  uint extent;
  uvec4 table[480];
};

#elif defined(SHADER_SCATTER)
#define METHOD_LINES 0u
#define METHOD_ELEMENTS 1u
#define METHOD_SEARCH 2u
#define METHOD_TILES 3u
#define METHOD_SORTED 4u
layout(constant_id = 10) const uint DTYPE = 16u;
layout(constant_id = 11) const uint MODE = 16u;
layout(constant_id = 12) const uint METHOD = 16u;
layout(constant_id = 13) const uint INDEX_RANK = 16u;
layout(constant_id = 14) const uint SOURCE_RANK = 16u;
layout(constant_id = 15) const uint ROUNDS = 16u;
layout(binding = 0, std140) uniform Parameters {
  Divisor blocks;
  Divisor classes;
  Divisor block_size;
  Divisor steps;
  Address target;
  Address sorted;
  Address fault;
  uint items;
  uint size;
  uint inner;
  uint extent;
  uint first_step;
  uint end_step;
  bool guarded;
  uvec4 table[480];
};

#elif defined(SHADER_PRODUCT)
#define FACTOR_NONE 0u
#define FACTOR_HALF 1u
#define FACTOR_NEGATED_HALF 2u
#define FACTOR_EXPONENT 3u
#define PACKING_NONE 0u
#define PACKING_PLANES 1u
#define PACKING_SIX_BITS 2u
#define FORM_MATRIX 0u
#define FORM_PATCHES 1u
#define FORM_TAPS 2u
#define FORM_BLOCKS 3u
#define ROUTED_NOTHING 0u
#define ROUTED_ROWS 1u
#define ROUTED_SUMS 2u
layout(constant_id = 10) const uint A_FORM = 16u;
layout(constant_id = 11) const uint A_DTYPE = 16u;
layout(constant_id = 12) const bool A_ALONG_K = false;
layout(constant_id = 13) const uint A_UNIT = 16u;
layout(constant_id = 14) const uint A_BATCH_RANK = 16u;
layout(constant_id = 15) const bool A_GATHERED = false;
layout(constant_id = 16) const uint B_FORM = 16u;
layout(constant_id = 17) const uint B_DTYPE = 16u;
layout(constant_id = 18) const bool B_ALONG_K = false;
layout(constant_id = 19) const uint B_UNIT = 16u;
layout(constant_id = 20) const uint B_BATCH_RANK = 16u;
layout(constant_id = 21) const bool B_GATHERED = false;
layout(constant_id = 22) const uint TILE_M = 16u;
layout(constant_id = 23) const uint TILE_N = 16u;
layout(constant_id = 24) const uint TILE_K = 16u;
layout(constant_id = 25) const uint PART_M = 16u;
layout(constant_id = 26) const uint PART_N = 16u;
layout(constant_id = 27) const uint DRAIN_ROWS = 16u;
layout(constant_id = 28) const uint DRAIN_BATCH = 16u;
layout(constant_id = 29) const bool WHOLE_STEPS = false;
layout(constant_id = 30) const uint STAGES = 16u;
layout(constant_id = 31) const uint SIDE = 16u;
layout(constant_id = 32) const bool STANDS_BY = false;
layout(constant_id = 33) const uint ROUTED = 16u;
layout(constant_id = 34) const bool A_HAS_GAINS = false;
layout(constant_id = 35) const uint BLOCK_WEIGHTS = 16u;
layout(constant_id = 36) const uint BLOCK_BYTES = 16u;
layout(constant_id = 37) const uint BLOCK_GROUP = 16u;
layout(constant_id = 38) const uint BLOCK_SCALE_KIND = 16u;
layout(constant_id = 39) const uint BLOCK_SCALE_AT = 16u;
layout(constant_id = 40) const uint BLOCK_MINIMUM_KIND = 16u;
layout(constant_id = 41) const uint BLOCK_MINIMUM_AT = 16u;
layout(constant_id = 42) const uint BLOCK_PACKING = 16u;
layout(constant_id = 43) const uint BLOCK_MULTIPLIERS_LOW_AT = 16u;
layout(constant_id = 44) const uint BLOCK_MULTIPLIERS_LOW_WIDTH = 16u;
layout(constant_id = 45) const uint BLOCK_MULTIPLIERS_LOW_RUN = 16u;
layout(constant_id = 46) const bool BLOCK_MULTIPLIERS_HAS_HIGH = false;
layout(constant_id = 47) const uint BLOCK_MULTIPLIERS_HIGH_AT = 16u;
layout(constant_id = 48) const uint BLOCK_MULTIPLIERS_HIGH_WIDTH = 16u;
layout(constant_id = 49) const uint BLOCK_MULTIPLIERS_HIGH_RUN = 16u;
layout(constant_id = 50) const uint BLOCK_MULTIPLIERS_SIGN = 16u;
layout(constant_id = 51) const uint BLOCK_MULTIPLIERS_BIAS = 16u;
layout(constant_id = 52) const uint BLOCK_QUANTS_LOW_AT = 16u;
layout(constant_id = 53) const uint BLOCK_QUANTS_LOW_WIDTH = 16u;
layout(constant_id = 54) const uint BLOCK_QUANTS_LOW_RUN = 16u;
layout(constant_id = 55) const bool BLOCK_QUANTS_HAS_HIGH = false;
layout(constant_id = 56) const uint BLOCK_QUANTS_HIGH_AT = 16u;
layout(constant_id = 57) const uint BLOCK_QUANTS_HIGH_WIDTH = 16u;
layout(constant_id = 58) const uint BLOCK_QUANTS_HIGH_RUN = 16u;
layout(constant_id = 59) const uint BLOCK_QUANTS_SIGN = 16u;
layout(constant_id = 60) const uint BLOCK_QUANTS_BIAS = 16u;
layout(constant_id = 61) const uint BLOCK_LARGEST_QUANT = 16u;
layout(constant_id = 62) const bool BLOCK_HAS_LEVELS = false;
layout(constant_id = 63) const uint BLOCK_LEVELS_X = 16u;
layout(constant_id = 64) const uint BLOCK_LEVELS_Y = 16u;
layout(constant_id = 65) const uint BLOCK_LEVELS_Z = 16u;
layout(constant_id = 66) const uint BLOCK_LEVELS_W = 16u;
layout(constant_id = 67) const bool BLOCK_BY_SUBNORMALS = false;
struct Geometry {
  Divisor grid_w;
  Divisor grid_h;
  Divisor channels;
  Divisor taps_w;
  uvec2 image;
  uvec2 stride;
  uvec2 dilation;
  uvec2 origin;
  uvec2 tap_pitch;
  uvec2 out_pixel_pitch;
};
layout(binding = 0, std140) uniform Parameters {
  Divisor near_tiles;
  Divisor far_tiles;
  Divisor splits;
  uint m;
  uint n;
  uint k;
  uint split_size;
  uint a_pitch;
  uint b_pitch;
  bool rows_are_near;
  uint out_start;
  uint out_pitch;
  uint out_batch_pitch;
  uint out_split_pitch;
  uint out_image_pitch;
  Geometry geometry;
  Address alarm;
  Address a_gains;
  Address order;
  Address spans;
  Address owners;
  Divisor repeats;
  uvec4 table[480];
};

#elif defined(SHADER_PRODUCT_SMALL)
#define MOST_STEP_ROWS 128u
layout(constant_id = 10) const uint X_DTYPE = 16u;
layout(constant_id = 11) const uint DTYPE = 16u;
layout(constant_id = 12) const bool X_IN_QUADS = false;
layout(constant_id = 13) const bool IN_QUADS = false;
layout(constant_id = 14) const bool ALONG_K = false;
layout(constant_id = 15) const uint ROWS = 16u;
layout(constant_id = 16) const uint TEAM = 16u;
layout(constant_id = 17) const uint ROUNDS = 16u;
layout(constant_id = 18) const uint HELD = 16u;
layout(constant_id = 19) const uint TAPS = 16u;
layout(constant_id = 20) const bool FILLS_STEPS = false;
layout(constant_id = 21) const bool REPEATS = false;
layout(binding = 0, std140) uniform Parameters {
  Divisor row_tiles;
  Address weights;
  Address addresses;
  uint m;
  uint k;
  uint items;
  uint x_start;
  uint x_pitch;
  uint start;
  uint column_pitch;
  uint term_pitch;
  uint steps;
  uint step_rows;
  uvec4 table[480];
};

#elif defined(SHADER_MATVEC)
#define FACTOR_NONE 0u
#define FACTOR_HALF 1u
#define FACTOR_NEGATED_HALF 2u
#define FACTOR_EXPONENT 3u
#define PACKING_NONE 0u
#define PACKING_PLANES 1u
#define PACKING_SIX_BITS 2u
layout(constant_id = 10) const uint X_DTYPE = 16u;
layout(constant_id = 11) const uint DTYPE = 16u;
layout(constant_id = 12) const uint BLOCK_WEIGHTS = 16u;
layout(constant_id = 13) const uint BLOCK_BYTES = 16u;
layout(constant_id = 14) const uint BLOCK_GROUP = 16u;
layout(constant_id = 15) const uint BLOCK_SCALE_KIND = 16u;
layout(constant_id = 16) const uint BLOCK_SCALE_AT = 16u;
layout(constant_id = 17) const uint BLOCK_MINIMUM_KIND = 16u;
layout(constant_id = 18) const uint BLOCK_MINIMUM_AT = 16u;
layout(constant_id = 19) const uint BLOCK_PACKING = 16u;
layout(constant_id = 20) const uint BLOCK_MULTIPLIERS_LOW_AT = 16u;
layout(constant_id = 21) const uint BLOCK_MULTIPLIERS_LOW_WIDTH = 16u;
layout(constant_id = 22) const uint BLOCK_MULTIPLIERS_LOW_RUN = 16u;
layout(constant_id = 23) const bool BLOCK_MULTIPLIERS_HAS_HIGH = false;
layout(constant_id = 24) const uint BLOCK_MULTIPLIERS_HIGH_AT = 16u;
layout(constant_id = 25) const uint BLOCK_MULTIPLIERS_HIGH_WIDTH = 16u;
layout(constant_id = 26) const uint BLOCK_MULTIPLIERS_HIGH_RUN = 16u;
layout(constant_id = 27) const uint BLOCK_MULTIPLIERS_SIGN = 16u;
layout(constant_id = 28) const uint BLOCK_MULTIPLIERS_BIAS = 16u;
layout(constant_id = 29) const uint BLOCK_QUANTS_LOW_AT = 16u;
layout(constant_id = 30) const uint BLOCK_QUANTS_LOW_WIDTH = 16u;
layout(constant_id = 31) const uint BLOCK_QUANTS_LOW_RUN = 16u;
layout(constant_id = 32) const bool BLOCK_QUANTS_HAS_HIGH = false;
layout(constant_id = 33) const uint BLOCK_QUANTS_HIGH_AT = 16u;
layout(constant_id = 34) const uint BLOCK_QUANTS_HIGH_WIDTH = 16u;
layout(constant_id = 35) const uint BLOCK_QUANTS_HIGH_RUN = 16u;
layout(constant_id = 36) const uint BLOCK_QUANTS_SIGN = 16u;
layout(constant_id = 37) const uint BLOCK_QUANTS_BIAS = 16u;
layout(constant_id = 38) const uint BLOCK_LARGEST_QUANT = 16u;
layout(constant_id = 39) const bool BLOCK_HAS_LEVELS = false;
layout(constant_id = 40) const uint BLOCK_LEVELS_X = 16u;
layout(constant_id = 41) const uint BLOCK_LEVELS_Y = 16u;
layout(constant_id = 42) const uint BLOCK_LEVELS_Z = 16u;
layout(constant_id = 43) const uint BLOCK_LEVELS_W = 16u;
layout(constant_id = 44) const bool BLOCK_BY_SUBNORMALS = false;
layout(constant_id = 45) const uint ROWS = 16u;
layout(constant_id = 46) const uint COLUMNS = 16u;
layout(constant_id = 47) const uint TEAM = 16u;
layout(constant_id = 48) const uint PIECES = 16u;
layout(constant_id = 49) const uint SPACING = 16u;
layout(constant_id = 50) const uint TAPS = 16u;
layout(constant_id = 51) const bool BY_INTEGERS = false;
layout(constant_id = 52) const uint ACTIVATIONS = 16u;
layout(constant_id = 53) const uint UNIT_PITCH = 16u;
layout(constant_id = 54) const uint STAGED_STEPS = 16u;
layout(constant_id = 55) const bool LOOPS = false;
layout(constant_id = 56) const bool RESTAGES = false;
layout(constant_id = 57) const bool PEELS = false;
layout(constant_id = 58) const bool IS_CUT = false;
layout(constant_id = 59) const bool FILLS_STEPS = false;
layout(constant_id = 60) const bool HAS_RUNS = false;
layout(constant_id = 61) const uint NORM_TEAM = 16u;
layout(constant_id = 62) const uint NORM_ROUNDS = 16u;
layout(constant_id = 63) const bool NORM_HAS_GAINS = false;
layout(constant_id = 64) const uint NORM_GAIN_DTYPE = 16u;
layout(constant_id = 65) const uint NORM_DTYPE = 16u;
layout(binding = 0, std140) uniform Parameters {
  Divisor row_tiles;
  Divisor item_tiles;
  Divisor item_run;
  Divisor repeats;
  Address xs;
  Address gains;
  Address weights;
  Address second_weights;
  Address ids;
  bool has_ids;
  uint experts;
  uint m;
  uint k;
  uint items;
  uint group_items;
  uint split_size;
  uint x_start;
  uint x_pitch;
  float norm_share;
  float eps;
  uint start;
  uint second_start;
  uint pitch;
  uint run_pitch;
  uint expert_pitch;
  uvec4 table[480];
};

#elif defined(SHADER_DEQUANTIZE)
#define FACTOR_NONE 0u
#define FACTOR_HALF 1u
#define FACTOR_NEGATED_HALF 2u
#define FACTOR_EXPONENT 3u
#define PACKING_NONE 0u
#define PACKING_PLANES 1u
#define PACKING_SIX_BITS 2u
layout(constant_id = 10) const uint BLOCK_WEIGHTS = 16u;
layout(constant_id = 11) const uint BLOCK_BYTES = 16u;
layout(constant_id = 12) const uint BLOCK_GROUP = 16u;
layout(constant_id = 13) const uint BLOCK_SCALE_KIND = 16u;
layout(constant_id = 14) const uint BLOCK_SCALE_AT = 16u;
layout(constant_id = 15) const uint BLOCK_MINIMUM_KIND = 16u;
layout(constant_id = 16) const uint BLOCK_MINIMUM_AT = 16u;
layout(constant_id = 17) const uint BLOCK_PACKING = 16u;
layout(constant_id = 18) const uint BLOCK_MULTIPLIERS_LOW_AT = 16u;
layout(constant_id = 19) const uint BLOCK_MULTIPLIERS_LOW_WIDTH = 16u;
layout(constant_id = 20) const uint BLOCK_MULTIPLIERS_LOW_RUN = 16u;
layout(constant_id = 21) const bool BLOCK_MULTIPLIERS_HAS_HIGH = false;
layout(constant_id = 22) const uint BLOCK_MULTIPLIERS_HIGH_AT = 16u;
layout(constant_id = 23) const uint BLOCK_MULTIPLIERS_HIGH_WIDTH = 16u;
layout(constant_id = 24) const uint BLOCK_MULTIPLIERS_HIGH_RUN = 16u;
layout(constant_id = 25) const uint BLOCK_MULTIPLIERS_SIGN = 16u;
layout(constant_id = 26) const uint BLOCK_MULTIPLIERS_BIAS = 16u;
layout(constant_id = 27) const uint BLOCK_QUANTS_LOW_AT = 16u;
layout(constant_id = 28) const uint BLOCK_QUANTS_LOW_WIDTH = 16u;
layout(constant_id = 29) const uint BLOCK_QUANTS_LOW_RUN = 16u;
layout(constant_id = 30) const bool BLOCK_QUANTS_HAS_HIGH = false;
layout(constant_id = 31) const uint BLOCK_QUANTS_HIGH_AT = 16u;
layout(constant_id = 32) const uint BLOCK_QUANTS_HIGH_WIDTH = 16u;
layout(constant_id = 33) const uint BLOCK_QUANTS_HIGH_RUN = 16u;
layout(constant_id = 34) const uint BLOCK_QUANTS_SIGN = 16u;
layout(constant_id = 35) const uint BLOCK_QUANTS_BIAS = 16u;
layout(constant_id = 36) const uint BLOCK_LARGEST_QUANT = 16u;
layout(constant_id = 37) const bool BLOCK_HAS_LEVELS = false;
layout(constant_id = 38) const uint BLOCK_LEVELS_X = 16u;
layout(constant_id = 39) const uint BLOCK_LEVELS_Y = 16u;
layout(constant_id = 40) const uint BLOCK_LEVELS_Z = 16u;
layout(constant_id = 41) const uint BLOCK_LEVELS_W = 16u;
layout(constant_id = 42) const bool BLOCK_BY_SUBNORMALS = false;
layout(binding = 0, std140) uniform Parameters {
  Divisor row_quads;
  Address blocks;
  Address ids;
  bool has_ids;
  uint items;
  uint rows;
  uint row_bytes;
  uvec4 table[480];
};

#elif defined(SHADER_NARROW)
layout(constant_id = 10) const uint DTYPE = 16u;
layout(binding = 0, std140) uniform Parameters {
  Address xs;
  Address halves;
  Address gains;
  uint rows;
  uint columns;
  uint pitch;
  uint team_shift;
};

#elif defined(SHADER_PAD_LINES)
layout(constant_id = 10) const uint BATCH_RANK = 16u;
layout(constant_id = 11) const uint UNIT = 16u;
layout(binding = 0, std140) uniform Parameters {
  Divisor line_units;
  Divisor lines;
  Address padded;
  uint items;
  uint pitch;
  uint run;
  uvec4 table[480];
};

#elif defined(SHADER_ROUTE)
layout(binding = 0, std140) uniform Parameters {
  Divisor tile_rows;
  Address ids;
  Address order;
  Address spans;
  Address owners;
  uint rows;
  uint experts;
  uint run;
};

#elif defined(SHADER_ATTENTION)
#define PASS_FORWARD 0u
#define PASS_QUERY_GRAD 1u
#define PASS_KEY_GRAD 2u
#define MASK_NONE 0u
#define MASK_KEEP 1u
#define MASK_ADD 2u
#define RESULTS_BOTH 0u
#define RESULTS_FIRST 1u
#define RESULTS_PAIR 2u
layout(constant_id = 10) const uint PASS = 16u;
layout(constant_id = 11) const uint DTYPE = 16u;
layout(constant_id = 12) const uint KEY_DTYPE = 16u;
layout(constant_id = 13) const uint MASK = 16u;
layout(constant_id = 14) const bool ALIGNED = false;
layout(constant_id = 15) const uint GROUP = 16u;
layout(constant_id = 16) const bool HAS_LENGTHS = false;
layout(constant_id = 17) const bool HAS_STARTS = false;
layout(constant_id = 18) const bool HAS_WINDOW = false;
layout(constant_id = 19) const bool HAS_SOFTCAP = false;
layout(constant_id = 20) const bool HAS_DROPOUT = false;
layout(constant_id = 21) const bool SPLIT = false;
layout(constant_id = 22) const bool JOINS_PARTS = false;
layout(constant_id = 23) const uint ROWS = 16u;
layout(constant_id = 24) const uint COLUMNS = 16u;
layout(constant_id = 25) const uint WIDTH = 16u;
layout(constant_id = 26) const uint VALUE_WIDTH = 16u;
layout(constant_id = 27) const uint SLICE = 16u;
layout(constant_id = 28) const uint RESULTS = 16u;
layout(constant_id = 29) const uint SIDE = 16u;
layout(constant_id = 30) const uint LAYOUT_PLACE_BITS = 16u;
layout(constant_id = 31) const uint LAYOUT_ROW_BITS = 16u;
layout(constant_id = 32) const bool LAYOUT_LEFT_AGREES = false;
layout(constant_id = 33) const uint STEP_BLOCKS = 16u;
layout(constant_id = 34) const uint STAGES = 16u;
layout(constant_id = 35) const bool PREFETCHES = false;
layout(constant_id = 36) const uint STRIP = 16u;
struct Heads {
  Address address;
  uint start;
  uint batch_stride;
  uint head_stride;
  uint step_stride;
  uint last_stride;
  uint part_stride;
};
layout(binding = 0, std140) uniform Parameters {
  Heads own;
  Heads own_pair;
  Heads other;
  Heads other_pair;
  Heads result;
  Heads pair_result;
  Heads mask;
  Divisor launch_heads;
  Divisor heads;
  Divisor row_tiles;
  Divisor parts;
  Address log_sums;
  Address deltas;
  Address lengths;
  Address starts;
  Address seeds;
  Address part_totals;
  Address counters;
  Address stored;
  uint line_blocks;
  uint first_summed;
  uint first_head;
  uint least_part;
  uint pivots_at;
  int behind;
  int ahead;
  uint queries;
  uint keys;
  uint width;
  uint value_width;
  uint kept_from;
  float kept_scale;
  float softcap;
  float scale;
};

#elif defined(SHADER_ATTENTION_STREAM)
#define PASS_FORWARD 0u
#define PASS_QUERY_GRAD 1u
#define PASS_KEY_GRAD 2u
#define MASK_NONE 0u
#define MASK_KEEP 1u
#define MASK_ADD 2u
#define RESULTS_BOTH 0u
#define RESULTS_FIRST 1u
#define RESULTS_PAIR 2u
layout(constant_id = 10) const uint PASS = 16u;
layout(constant_id = 11) const uint DTYPE = 16u;
layout(constant_id = 12) const uint KEY_DTYPE = 16u;
layout(constant_id = 13) const uint MASK = 16u;
layout(constant_id = 14) const bool ALIGNED = false;
layout(constant_id = 15) const uint GROUP = 16u;
layout(constant_id = 16) const bool HAS_LENGTHS = false;
layout(constant_id = 17) const bool HAS_STARTS = false;
layout(constant_id = 18) const bool HAS_WINDOW = false;
layout(constant_id = 19) const bool HAS_SOFTCAP = false;
layout(constant_id = 20) const bool HAS_DROPOUT = false;
layout(constant_id = 21) const bool SPLIT = false;
layout(constant_id = 22) const bool JOINS_PARTS = false;
layout(constant_id = 23) const uint ROWS = 16u;
layout(constant_id = 24) const uint COLUMNS = 16u;
layout(constant_id = 25) const uint WIDTH = 16u;
layout(constant_id = 26) const uint VALUE_WIDTH = 16u;
layout(constant_id = 27) const uint SLICE = 16u;
layout(constant_id = 28) const uint RESULTS = 16u;
layout(constant_id = 29) const uint SIDE = 16u;
layout(constant_id = 30) const uint LAYOUT_PLACE_BITS = 16u;
layout(constant_id = 31) const uint LAYOUT_ROW_BITS = 16u;
layout(constant_id = 32) const bool LAYOUT_LEFT_AGREES = false;
layout(constant_id = 33) const uint STEP_BLOCKS = 16u;
layout(constant_id = 34) const uint STAGES = 16u;
layout(constant_id = 35) const bool PREFETCHES = false;
layout(constant_id = 36) const uint STRIP = 16u;
struct Heads {
  Address address;
  uint start;
  uint batch_stride;
  uint head_stride;
  uint step_stride;
  uint last_stride;
  uint part_stride;
};
layout(binding = 0, std140) uniform Parameters {
  Heads own;
  Heads own_pair;
  Heads other;
  Heads other_pair;
  Heads result;
  Heads pair_result;
  Heads mask;
  Divisor launch_heads;
  Divisor heads;
  Divisor row_tiles;
  Divisor parts;
  Address log_sums;
  Address deltas;
  Address lengths;
  Address starts;
  Address seeds;
  Address part_totals;
  Address counters;
  Address stored;
  uint line_blocks;
  uint first_summed;
  uint first_head;
  uint least_part;
  uint pivots_at;
  int behind;
  int ahead;
  uint queries;
  uint keys;
  uint width;
  uint value_width;
  uint kept_from;
  float kept_scale;
  float softcap;
  float scale;
};

#elif defined(SHADER_ATTENTION_MERGE)
#define PASS_FORWARD 0u
#define PASS_QUERY_GRAD 1u
#define PASS_KEY_GRAD 2u
#define MASK_NONE 0u
#define MASK_KEEP 1u
#define MASK_ADD 2u
#define RESULTS_BOTH 0u
#define RESULTS_FIRST 1u
#define RESULTS_PAIR 2u
layout(constant_id = 10) const uint PASS = 16u;
layout(constant_id = 11) const uint DTYPE = 16u;
layout(constant_id = 12) const uint KEY_DTYPE = 16u;
layout(constant_id = 13) const uint MASK = 16u;
layout(constant_id = 14) const bool ALIGNED = false;
layout(constant_id = 15) const uint GROUP = 16u;
layout(constant_id = 16) const bool HAS_LENGTHS = false;
layout(constant_id = 17) const bool HAS_STARTS = false;
layout(constant_id = 18) const bool HAS_WINDOW = false;
layout(constant_id = 19) const bool HAS_SOFTCAP = false;
layout(constant_id = 20) const bool HAS_DROPOUT = false;
layout(constant_id = 21) const bool SPLIT = false;
layout(constant_id = 22) const bool JOINS_PARTS = false;
layout(constant_id = 23) const uint ROWS = 16u;
layout(constant_id = 24) const uint COLUMNS = 16u;
layout(constant_id = 25) const uint WIDTH = 16u;
layout(constant_id = 26) const uint VALUE_WIDTH = 16u;
layout(constant_id = 27) const uint SLICE = 16u;
layout(constant_id = 28) const uint RESULTS = 16u;
layout(constant_id = 29) const uint SIDE = 16u;
layout(constant_id = 30) const uint LAYOUT_PLACE_BITS = 16u;
layout(constant_id = 31) const uint LAYOUT_ROW_BITS = 16u;
layout(constant_id = 32) const bool LAYOUT_LEFT_AGREES = false;
layout(constant_id = 33) const uint STEP_BLOCKS = 16u;
layout(constant_id = 34) const uint STAGES = 16u;
layout(constant_id = 35) const bool PREFETCHES = false;
layout(constant_id = 36) const uint STRIP = 16u;
struct Heads {
  Address address;
  uint start;
  uint batch_stride;
  uint head_stride;
  uint step_stride;
  uint last_stride;
  uint part_stride;
};
layout(binding = 0, std140) uniform Parameters {
  Heads own;
  Heads own_pair;
  Heads other;
  Heads other_pair;
  Heads result;
  Heads pair_result;
  Heads mask;
  Divisor launch_heads;
  Divisor heads;
  Divisor row_tiles;
  Divisor parts;
  Address log_sums;
  Address deltas;
  Address lengths;
  Address starts;
  Address seeds;
  Address part_totals;
  Address counters;
  Address stored;
  uint line_blocks;
  uint first_summed;
  uint first_head;
  uint least_part;
  uint pivots_at;
  int behind;
  int ahead;
  uint queries;
  uint keys;
  uint width;
  uint value_width;
  uint kept_from;
  float kept_scale;
  float softcap;
  float scale;
};

#elif defined(SHADER_ATTENTION_STORED)
#define PASS_FORWARD 0u
#define PASS_QUERY_GRAD 1u
#define PASS_KEY_GRAD 2u
#define MASK_NONE 0u
#define MASK_KEEP 1u
#define MASK_ADD 2u
#define RESULTS_BOTH 0u
#define RESULTS_FIRST 1u
#define RESULTS_PAIR 2u
layout(constant_id = 10) const uint PASS = 16u;
layout(constant_id = 11) const uint DTYPE = 16u;
layout(constant_id = 12) const uint KEY_DTYPE = 16u;
layout(constant_id = 13) const uint MASK = 16u;
layout(constant_id = 14) const bool ALIGNED = false;
layout(constant_id = 15) const uint GROUP = 16u;
layout(constant_id = 16) const bool HAS_LENGTHS = false;
layout(constant_id = 17) const bool HAS_STARTS = false;
layout(constant_id = 18) const bool HAS_WINDOW = false;
layout(constant_id = 19) const bool HAS_SOFTCAP = false;
layout(constant_id = 20) const bool HAS_DROPOUT = false;
layout(constant_id = 21) const bool SPLIT = false;
layout(constant_id = 22) const bool JOINS_PARTS = false;
layout(constant_id = 23) const uint ROWS = 16u;
layout(constant_id = 24) const uint COLUMNS = 16u;
layout(constant_id = 25) const uint WIDTH = 16u;
layout(constant_id = 26) const uint VALUE_WIDTH = 16u;
layout(constant_id = 27) const uint SLICE = 16u;
layout(constant_id = 28) const uint RESULTS = 16u;
layout(constant_id = 29) const uint SIDE = 16u;
layout(constant_id = 30) const uint LAYOUT_PLACE_BITS = 16u;
layout(constant_id = 31) const uint LAYOUT_ROW_BITS = 16u;
layout(constant_id = 32) const bool LAYOUT_LEFT_AGREES = false;
layout(constant_id = 33) const uint STEP_BLOCKS = 16u;
layout(constant_id = 34) const uint STAGES = 16u;
layout(constant_id = 35) const bool PREFETCHES = false;
layout(constant_id = 36) const uint STRIP = 16u;
struct Heads {
  Address address;
  uint start;
  uint batch_stride;
  uint head_stride;
  uint step_stride;
  uint last_stride;
  uint part_stride;
};
layout(binding = 0, std140) uniform Parameters {
  Heads own;
  Heads own_pair;
  Heads other;
  Heads other_pair;
  Heads result;
  Heads pair_result;
  Heads mask;
  Divisor launch_heads;
  Divisor heads;
  Divisor row_tiles;
  Divisor parts;
  Address log_sums;
  Address deltas;
  Address lengths;
  Address starts;
  Address seeds;
  Address part_totals;
  Address counters;
  Address stored;
  uint line_blocks;
  uint first_summed;
  uint first_head;
  uint least_part;
  uint pivots_at;
  int behind;
  int ahead;
  uint queries;
  uint keys;
  uint width;
  uint value_width;
  uint kept_from;
  float kept_scale;
  float softcap;
  float scale;
};

#elif defined(SHADER_LAYOUT)
layout(constant_id = 10) const uint DTYPE = 16u;
layout(constant_id = 11) const uint SIDE = 16u;
layout(binding = 0, std140) uniform Parameters {
  Address places;
};

#else
#error This shader has no entry in the shader table.
#endif
