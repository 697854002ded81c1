/*
 * decimal.h
 *    Floats to and from decimal text, eight digits at a time.
 */
#ifndef VDB_DECIMAL_H
#define VDB_DECIMAL_H

/* vdb_decimal_print may scribble on this many bytes past the end of its result. */
#define VDB_DECIMAL_PRINT_SLACK 16

/* Writes one number, and returns its length. */
typedef int (*VdbFloatPrinter)(float value, char *out);

/*
 * Reads one number exactly as strtof does in the C locale, and returns where it ends: at "text" if
 * there is none. "end" points at the string's terminator. errno means nothing afterwards.
 */
extern const char *vdb_decimal_parse(const char *text, const char *end, float *value);

/*
 * Writes each value as the shortest decimal that reads back as it, followed by a comma, and returns
 * where the last comma ends. It never writes an exponent: "general" is called instead for nonzero
 * magnitudes outside (0.0001, 1000000), and for powers of two below one.
 */
extern char *vdb_decimal_print(const float *values, int count, char *out, VdbFloatPrinter general);

#endif
