// Generated from zig-src/graph/table.zig by `zig build generate`. Do not edit.
#define MAX_RANK 8u
#define MAX_ELEMENTS 2147483647u
#define MAX_INSTRUCTIONS 96u
#define MAX_LOADS 16u
#define MAX_STORES 6u
#define MAX_ATTENTION_WIDTH 128u
#define MAX_NODES 4194304u

#define DTYPE_F32 0u
#define DTYPE_F16 1u
#define DTYPE_BF16 2u
#define DTYPE_I32 3u
#define DTYPE_I64 4u
#define DTYPE_I8 5u
#define DTYPE_U8 6u
#define DTYPE_BOOL 7u

#define CLASS_F32 0u
#define CLASS_I32 1u
#define CLASS_I64 2u

#define OPCODE_LOAD 0u
#define OPCODE_CONSTANT 1u
#define OPCODE_POSITION 2u
#define OPCODE_RESULT 3u
#define OPCODE_BOUND 4u
#define OPCODE_GATHER 5u
#define OPCODE_CONVERT 6u
#define OPCODE_BITCAST 7u
#define OPCODE_NARROW 8u
#define OPCODE_RANDOM 9u
#define OPCODE_SELECT 10u
#define OPCODE_ADD 11u
#define OPCODE_SUB 12u
#define OPCODE_MUL 13u
#define OPCODE_DIV 14u
#define OPCODE_POW 15u
#define OPCODE_MAX 16u
#define OPCODE_MIN 17u
#define OPCODE_EQ 18u
#define OPCODE_NE 19u
#define OPCODE_LT 20u
#define OPCODE_LE 21u
#define OPCODE_BIT_AND 22u
#define OPCODE_BIT_OR 23u
#define OPCODE_BIT_XOR 24u
#define OPCODE_NEG 25u
#define OPCODE_ABS 26u
#define OPCODE_SQRT 27u
#define OPCODE_EXP 28u
#define OPCODE_EXPM1 29u
#define OPCODE_LOG 30u
#define OPCODE_LOG1P 31u
#define OPCODE_SIN 32u
#define OPCODE_COS 33u
#define OPCODE_TANH 34u
#define OPCODE_ERF 35u
#define OPCODE_FLOOR 36u
#define OPCODE_CEIL 37u
#define OPCODE_ROUND 38u

#define REDUCTION_SUM 0u
#define REDUCTION_PRODUCT 1u
#define REDUCTION_MAX 2u
#define REDUCTION_MIN 3u
#define REDUCTION_ARG_MAX 4u
#define REDUCTION_ARG_MIN 5u

#define SCATTERMODE_ADD 0u
#define SCATTERMODE_SET 1u

#define POOLING_MAX 0u
#define POOLING_SUM 1u
