/*
 * decimal.c
 *    Floats to and from decimal text, eight digits at a time.
 *
 * Lengths vary unpredictably from one number to the next, so both directions work on a fraction of
 * sixteen digits, padded with zeros, and do not branch on its length. A "word" is eight characters
 * or digits with the first in the lowest byte.
 */
#include "kernel/decimal.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

#define MAX_WHOLE_DIGITS 18 /* fit an int64_t */
#define FRACTION_WINDOW 24  /* bytes examined after the point */
#define MAX_EXPONENT 47

#define PRINT_BATCH 64
#define UNUSUAL UINT64_MAX /* in place of a fraction: left to the general printer */

/* Several times the relative error of the few double-precision operations in a parse. */
#define PARSE_MARGIN 0x1p-48

static const double powers_of_ten[MAX_EXPONENT + 1] = {
    1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22, 1e23, 1e24, 1e25, 1e26, 1e27, 1e28, 1e29, 1e30, 1e31,
    1e32, 1e33, 1e34, 1e35, 1e36, 1e37, 1e38, 1e39, 1e40, 1e41, 1e42, 1e43, 1e44, 1e45, 1e46, 1e47};

static const uint64_t powers_of_five[] = {1,       5,        25,        125,        625,
                                          3125,    15625,    78125,     390625,     1953125,
                                          9765625, 48828125, 244140625, 1220703125, 6103515625};

static inline uint64_t
little_endian(uint64_t word)
{
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    return __builtin_bswap64(word);
#else
    return word;
#endif
}

/* Digits become the bytes 0 to 9; every other character becomes something larger. */
static inline uint64_t
load_digits(const char *text)
{
    uint64_t word;

    memcpy(&word, text, sizeof(word));
    return little_endian(word) ^ EACH_BYTE('0');
}

static inline void
store_digits(char *out, uint64_t digits)
{
    uint64_t word = little_endian(digits ^ EACH_BYTE('0'));

    memcpy(out, &word, sizeof(word));
}

/* Bit i is set if byte i is the first that is no digit. Higher bits mean nothing. */
static inline uint32_t
non_digits(uint64_t digits)
{
    uint64_t high_bits = ((digits + EACH_BYTE(0x80 - 10)) | digits) & EACH_BYTE(0x80);

    return (uint32_t) ((high_bits * UINT64_C(0x0002040810204081)) >> 56);
}

/* Combines digits into pairs, pairs into fours, and those into the number. */
static inline int64_t
digits_to_number(uint64_t digits)
{
    uint64_t pairs = ((digits * (10 << 8 | 1)) >> 8) & UINT64_C(0x00FF00FF00FF00FF);
    uint64_t fours = ((pairs * (100 << 16 | 1)) >> 16) & UINT64_C(0x0000FFFF0000FFFF);

    return (int64_t) ((fours * (UINT64_C(10000) << 32 | 1)) >> 32);
}

/* The reverse, for a number below 10^8. Multiplying and shifting divides every field at once. */
static inline uint64_t
number_to_digits(uint32_t number)
{
    uint64_t fours = number / 10000 | (uint64_t) (number % 10000) << 32;
    uint64_t hundreds = ((fours * 10486) >> 20) & UINT64_C(0x0000007F0000007F);
    uint64_t pairs = hundreds | (fours - 100 * hundreds) << 16;
    uint64_t tens = ((pairs * 103) >> 10) & UINT64_C(0x000F000F000F000F);

    return tens | (pairs - 10 * tens) << 8;
}

static inline bool
is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/*
 * Returns how many digits follow a decimal point, up to FRACTION_WINDOW, and their value in units
 * of 10^-16, rounded down.
 */
static inline int
read_fraction(const char *text, const char *end, int64_t *fraction)
{
    /* Loading at an offset into this gives a mask for any count of leading bytes. */
    static const uint64_t ones_then_zeros[] = {UINT64_MAX, UINT64_MAX, UINT64_MAX, 0, 0};
    char padded[FRACTION_WINDOW];
    uint64_t keep[2];

    if (end - text < FRACTION_WINDOW)
        text = strncpy(padded, text, sizeof(padded));

    uint64_t first = load_digits(text);
    uint64_t second = load_digits(text + 8);
    uint64_t third = load_digits(text + 16);
    int count = __builtin_ctz(non_digits(first) | non_digits(second) << 8 |
                              non_digits(third) << 16 | 1U << FRACTION_WINDOW);

    memcpy(keep, (const char *) ones_then_zeros + FRACTION_WINDOW - count, sizeof(keep));
    *fraction = digits_to_number(first & little_endian(keep[0])) * 100000000 +
                digits_to_number(second & little_endian(keep[1]));
    return count;
}

/* Reads what follows an "e". Returns NULL unless it is a number within MAX_EXPONENT of zero. */
static inline const char *
read_exponent(const char *text, double *scale)
{
    bool negative = *text == '-';
    int exponent = 0;

    text += negative || *text == '+';
    if (!is_digit(*text))
        return NULL;
    for (; is_digit(*text); text++)
    {
        exponent = exponent * 10 + (*text - '0');
        if (exponent > MAX_EXPONENT)
            return NULL;
    }
    *scale = negative ? 1 / powers_of_ten[exponent] : powers_of_ten[exponent];
    return text;
}

static const char *
parse_slowly(const char *text, float *value)
{
    char *stop;

    *value = strtof(text, &stop);
    return stop;
}

/*
 * Brackets the number between two doubles. Rounding is monotonic, so if both round to one float,
 * the number does too. Otherwise it is all but halfway between two floats, and strtof decides.
 */
const char *
vdb_decimal_parse(const char *text, const char *end, float *value)
{
    static const float signs[] = {1, -1};
    bool negative = *text == '-';
    const char *digits = text + negative;
    const char *next = digits;
    int64_t whole = 0;

    for (; is_digit(*next); next++)
    {
        if (next - digits == MAX_WHOLE_DIGITS)
            return parse_slowly(text, value);
        whole = whole * 10 + (*next - '0');
    }
    if (next == digits || *next == 'x' || *next == 'X')
        return parse_slowly(text, value);

    double low = (double) whole;
    double high = low;

    if (*next == '.')
    {
        int64_t fraction;
        int count = read_fraction(next + 1, end, &fraction);

        if (count == FRACTION_WINDOW)
            return parse_slowly(text, value);
        next += 1 + count;
        low += (double) fraction * 1e-16;
        high += (double) (fraction + (count > 16)) * 1e-16;
    }

    if (*next == 'e' || *next == 'E')
    {
        double scale;

        next = read_exponent(next + 1, &scale);
        if (next == NULL)
            return parse_slowly(text, value);
        low *= scale;
        high *= scale;
    }

    float rounded = (float) (low * (1 - PARSE_MARGIN));

    if (rounded != (float) (high * (1 + PARSE_MARGIN)))
        return parse_slowly(text, value);
    *value = rounded * signs[negative];
    return next;
}

/*
 * Returns the shortest decimal that reads back as mantissa / 2^shift, in units of 10^-places.
 *
 * Those units must be such that the gap between floats is from one to ten of them. Then the numbers
 * that round to this float include at most one multiple of ten, which is the shortest if it exists,
 * and always include the nearest whole number. Nothing here is rounded: 10^places / 2^shift is
 * 5^places / 2^(shift - places).
 */
static inline uint64_t
shortest_decimal(uint64_t mantissa, int shift, int places)
{
    uint64_t half_gap = powers_of_five[places];
    uint64_t exact = 2 * mantissa * half_gap;
    int point = shift - places + 1;
    uint64_t round_number = ((exact + half_gap) >> point) / 10 * 10;
    uint64_t odd = (exact >> point) & 1;
    uint64_t nearest = (exact + (UINT64_C(1) << (point - 1)) - 1 + odd) >> point;
    uint64_t use_round = -(uint64_t) (round_number << point > exact - half_gap);

    return (round_number & use_round) | (nearest & ~use_round);
}

static inline char *
print_whole(uint32_t whole, char *out)
{
    if (whole < 10)
    {
        *out = (char) ('0' + whole);
        return out + 1;
    }

    uint64_t digits = number_to_digits(whole);
    int zeros = __builtin_ctzll(digits) / 8;

    store_digits(out, digits >> (8 * zeros));
    return out + 8 - zeros;
}

/* The two words are the fraction's sixteen digits, not all zero. */
static inline char *
print_fraction(uint64_t first, uint64_t second, char *out)
{
    int second_is_zero = second == 0;
    uint64_t last = second | (first & -(uint64_t) second_is_zero);

    *out++ = '.';
    store_digits(out, first);
    store_digits(out + 8, second);
    return out + 16 - 8 * second_is_zero - __builtin_clzll(last) / 8;
}

/* What follows the point in the value's shortest decimal, in units of 10^-16, or UNUSUAL. */
static inline uint64_t
shortest_fraction(float value)
{
    float magnitude = fabsf(value);
    uint32_t bits;

    if (!(magnitude > 1e-4F && magnitude < 1e6F))
        return magnitude == 0 ? 0 : UNUSUAL;

    /* Whole numbers of this size are floats, so shortening never changes the whole part. */
    uint32_t whole = (uint32_t) magnitude;

    if ((float) whole == magnitude)
        return 0;

    /* Below a power of two the gap is narrower than above it. */
    memcpy(&bits, &magnitude, sizeof(bits));
    if ((bits & 0x7FFFFF) == 0)
        return UNUSUAL;

    int shift = 150 - (int) (bits >> 23);
    int places = (shift * 1233 >> 12) + 1; /* shift * log10(2), rounded up: 2 to 12 */
    uint64_t decimal = shortest_decimal((bits & 0x7FFFFF) | 0x800000, shift, places);
    uint64_t fraction = decimal - whole * (powers_of_five[places] << places);

    return fraction * (powers_of_five[16 - places] << (16 - places));
}

/* One number is a long chain of dependent steps. In short passes the CPU overlaps many chains. */
static char *
print_batch(const float *values, int count, char *out, VdbFloatPrinter general)
{
    uint64_t fractions[PRINT_BATCH];
    uint64_t first[PRINT_BATCH];
    uint64_t second[PRINT_BATCH];

    for (int i = 0; i < count; i++)
        fractions[i] = shortest_fraction(values[i]);

    for (int i = 0; i < count; i++)
    {
        if (fractions[i] == 0)
            continue;
        first[i] = number_to_digits((uint32_t) (fractions[i] / 100000000));
        second[i] = number_to_digits((uint32_t) (fractions[i] % 100000000));
    }

    for (int i = 0; i < count; i++)
    {
        if (fractions[i] == UNUSUAL)
            out += general(values[i], out);
        else
        {
            *out = '-';
            out = print_whole((uint32_t) fabsf(values[i]), out + (signbit(values[i]) != 0));
            if (fractions[i] != 0)
                out = print_fraction(first[i], second[i], out);
        }
        *out++ = ',';
    }
    return out;
}

char *
vdb_decimal_print(const float *values, int count, char *out, VdbFloatPrinter general)
{
    for (int i = 0; i < count; i += PRINT_BATCH)
        out = print_batch(values + i, count - i < PRINT_BATCH ? count - i : PRINT_BATCH, out,
                          general);
    return out;
}
