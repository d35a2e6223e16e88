/* NumPy and Qt need this much, and crash without it. The embedded engine needs more, and says so itself. */
#define TOO_OLD (!__builtin_cpu_supports("sse4.2") || !__builtin_cpu_supports("popcnt"))
#define TOO_OLD_TEXT "This processor lacks SSE4.2, which GGUF Tuner needs. Use a newer PC."
