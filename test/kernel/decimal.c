/*
 * decimal.c
 *    The float parser against strtof, and the printer against printf.
 */
#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "kernel/decimal.h"

#define TRIALS 40000
#define MAX_LIST 200
#define PRINTED_SIZE 16
#define TEXT_SIZE 160

typedef void (*Generator)(char *text);

static float
any_finite_float(void)
{
    uint32_t bits = (uint32_t) random_below(0x7F800000) | (uint32_t) random_below(2) << 31;
    float value;

    memcpy(&value, &bits, sizeof(value));
    return value;
}

static float
everyday_float(void)
{
    return (float) ldexp(random_normal(), random_below(40) - 18);
}

static bool
same_float(float a, float b)
{
    return (a == b || (isnan(a) && isnan(b))) && !signbit(a) == !signbit(b);
}

/* The copy is exactly as long as the text, so that a sanitizer sees any read past it. */
static bool
parses_like_strtof(const char *number, const char *suffix)
{
    size_t length = strlen(number) + strlen(suffix);
    char *text = malloc(length + 1);

    snprintf(text, length + 1, "%s%s", number, suffix);

    char *expected_end;
    float expected = strtof(text, &expected_end);
    float value;
    bool same = vdb_decimal_parse(text, text + length, &value) == expected_end &&
                same_float(value, expected);

    if (!same)
        printf("# \"%s\" gave %a, not %a\n", text, value, expected);
    free(text);
    return same;
}

static bool
parses_anywhere(const char *number)
{
    return parses_like_strtof(number, "") && parses_like_strtof(number, "]") &&
           parses_like_strtof(number, ",0.123456789,-0.123456789,1]");
}

static void
nine_digits(char *text)
{
    snprintf(text, TEXT_SIZE, "%.9g", any_finite_float());
}

static void
seventeen_digits(char *text)
{
    snprintf(text, TEXT_SIZE, "%.17g", everyday_float());
}

static void
fixed_point(char *text)
{
    snprintf(text, TEXT_SIZE, "%.*f", random_below(30), any_finite_float());
}

/* Halfway between two floats, exactly or as nearly as the digits allow. */
static void
halfway(char *text)
{
    float low = random_below(2) ? any_finite_float() : everyday_float();
    double middle = ((double) low + nextafterf(low, 0)) / 2;

    snprintf(text, TEXT_SIZE, random_below(2) ? "%.*e" : "%.*f", 6 + random_below(24), middle);
}

static void
scrambled(char *text)
{
    static const char alphabet[] = "00001234567899..--+eEx /:\xB0\xFF";
    int length = random_below(32);

    for (int i = 0; i < length; i++)
        text[i] = alphabet[random_below(random_below(4) ? 14 : (int) sizeof(alphabet) - 1)];
    text[length] = '\0';
}

static void
test_generated(const char *name, Generator generate)
{
    char text[TEXT_SIZE];
    bool passed = true;

    for (int i = 0; i < TRIALS && passed; i++)
    {
        generate(text);
        passed = parses_anywhere(text);
    }
    check(passed, "parses %s as strtof does", name);
}

static void
test_edges(void)
{
    char edges[] = "- . -. .5 5. +5 --5 -0 -0.0 0e0 0e99 1e 1e+ 1e-x 1.e2 1E2 1e0000000002 0x10 "
                   "-0X1.8p1 0x inf -Infinity nan 16777217 16777217.000000000000000001 "
                   "999999999999999999 9999999999999999999 3.4028235e38 3.4028235677973366e38 "
                   "3.4028235677973367e38 1e39 1e47 1e48 1e99999999999 1.17549435e-38 1e-45 "
                   "7.006492321624085e-46 7.006492321624086e-46 -1e-47 0.00000000000000000001e20";
    bool passed = parses_anywhere("");

    for (char *edge = strtok(edges, " "); edge != NULL; edge = strtok(NULL, " "))
        passed &= parses_anywhere(edge);
    check(passed, "parses odd spellings and the ends of the range as strtof does");
}

static int
print_marker(float value, char *out)
{
    *out = '?';
    return 1;
}

/* Adds places until the text reads back; a marker where the general printer is due. */
static int
print_by_trial(float value, char *out)
{
    float magnitude = fabsf(value);
    int exponent;
    bool power_of_two = frexpf(magnitude, &exponent) == 0.5F;

    if (value != 0 && (magnitude <= 1e-4F || magnitude >= 1e6F || (power_of_two && magnitude < 1)))
        return print_marker(value, out);

    for (int places = 0;; places++)
    {
        int length = snprintf(out, PRINTED_SIZE, "%.*f", places, value);

        if (strtof(out, NULL) == value)
            return length;
    }
}

static float
float_to_print(void)
{
    switch (random_below(8))
    {
        case 0:
            return random_below(2) ? 0.0F : -0.0F;
        case 1:
            return (float) (random_below(10000) / pow(10, random_below(8)));
        case 2:
            return ldexpf((float) random_below(4096), random_below(32) - 22);
        default:
            return everyday_float();
    }
}

static bool
prints_shortest(int count)
{
    float values[MAX_LIST] = {0};
    char expected[MAX_LIST * PRINTED_SIZE];
    int length = 0;

    for (int i = 0; i < count; i++)
    {
        values[i] = float_to_print();
        length += print_by_trial(values[i], expected + length);
        expected[length++] = ',';
    }

    char *text = malloc(length + VDB_DECIMAL_PRINT_SLACK);
    char *end = vdb_decimal_print(values, count, text, print_marker);
    bool same = end == text + length && memcmp(text, expected, length) == 0;

    if (!same)
        printf("# printed  %.*s\n# expected %.*s\n", (int) (end - text), text, length, expected);
    free(text);
    return same;
}

static void
test_printing(void)
{
    bool passed = true;

    for (int i = 0; i < 5 * MAX_LIST && passed; i++)
        passed = prints_shortest(1 + i % MAX_LIST);
    check(passed, "prints the shortest decimals that read back");
}

int
main(void)
{
    test_edges();
    test_generated("nine digits", nine_digits);
    test_generated("seventeen digits", seventeen_digits);
    test_generated("fixed-point numbers", fixed_point);
    test_generated("halfway cases", halfway);
    test_generated("scrambled text", scrambled);
    test_printing();
    return check_finish();
}
