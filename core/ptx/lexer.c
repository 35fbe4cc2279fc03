/* Tokens. The module's text ends in a NUL, so the scanning loops need no bounds check. */
#include "ptx/parser.h"

#include <locale.h>
#include <stdlib.h>

static bool is_digit(char c)
{
    return (unsigned)(c - '0') < 10;
}

static bool is_word_character(char c)
{
    return (unsigned)((c | 32) - 'a') < 26 || is_digit(c) || c == '_' || c == '$';
}

static uint32_t count_lines(const char *from, const char *to)
{
    uint32_t lines = 0;
    for (; (from = memchr(from, '\n', (size_t)(to - from))); from++)
        lines++;
    return lines;
}

static _Noreturn void fail_here(struct parser *p, uint32_t line, const char *message)
{
    p->token.line = line;
    parser_fail(p, "%s", message);
}

/* Returns `at` unless a comment starts there. */
static const char *skip_comment(struct parser *p, const char *at)
{
    if (at[0] != '/')
        return at;
    if (at[1] == '/')
        return strchrnul(at, '\n');
    if (at[1] != '*')
        return at;
    const char *close = memmem(at + 2, (size_t)(p->end - at - 2), "*/", 2);
    if (!close)
        fail_here(p, p->line, "a comment is never closed");
    p->line += count_lines(at, close);
    return close + 2;
}

static const char *skip_blank(struct parser *p, const char *at)
{
    while (at < p->end) {
        if (*at == ' ' || (*at >= '\t' && *at <= '\r')) {
            p->line += *at++ == '\n';
        } else if (*at == '#') {
            /* What a C preprocessor leaves behind. */
            at = strchrnul(at, '\n');
        } else {
            const char *after = skip_comment(p, at);
            if (after == at)
                break;
            at = after;
        }
    }
    return at;
}

static const char *skip_string(struct parser *p, const char *at)
{
    for (at++; *at != '"'; at++) {
        at += *at == '\\';
        if (*at == '\0' || *at == '\n')
            fail_here(p, p->line, "a string is never closed");
    }
    return at + 1;
}

static const char *skip_word(const char *at)
{
    while (is_word_character(*at))
        at++;
    return at;
}

/* `at` is the dot of a word such as .shared::cta. */
static const char *skip_dotted_word(const char *at)
{
    at = skip_word(at + 1);
    while (at[0] == ':' && at[1] == ':')
        at = skip_word(at + 2);
    return at;
}

static const char *read_digits(struct parser *p, const char *at, unsigned base)
{
    const char *start = at;
    uint64_t value = 0;
    for (;; at++) {
        unsigned letter = (unsigned)((*at | 32) - 'a');
        unsigned digit = is_digit(*at) ? (unsigned)(*at - '0') : letter < 6 ? letter + 10 : base;
        if (digit >= base)
            break;
        if (__builtin_mul_overflow(value, base, &value) || __builtin_add_overflow(value, digit, &value))
            parser_fail(p, "a number does not fit in 64 bits");
    }
    if (at == start)
        parser_fail(p, "a number has no digits");
    p->token.bits = value;
    return at;
}

static const char *read_decimal_float(struct parser *p, const char *at)
{
    /* The program may have chosen a locale with a decimal comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    parser_need_memory(p, plain != (locale_t)0);
    char *end;
    double value = strtod_l(at, &end, plain);
    freelocale(plain);
    memcpy(&p->token.bits, &value, sizeof value);
    p->token.kind = TOKEN_F64;
    return end;
}

static const char *read_number(struct parser *p, const char *at)
{
    char prefix = (char)(at[0] == '0' ? at[1] | 32 : 0);
    const char *after_digits = at;
    while (is_digit(*after_digits))
        after_digits++;
    const char *end;
    p->token.kind = TOKEN_INTEGER;
    if (prefix == 'f' || prefix == 'd') {
        p->token.kind = prefix == 'f' ? TOKEN_F32 : TOKEN_F64;
        end = read_digits(p, at + 2, 16);
        if (end - at != (prefix == 'f' ? 10 : 18))
            parser_fail(p, "a 0%c literal needs %d hexadecimal digits", prefix, prefix == 'f' ? 8 : 16);
    } else if (prefix == 'x' || prefix == 'b') {
        end = read_digits(p, at + 2, prefix == 'x' ? 16 : 2);
    } else if (*after_digits == '.' || (*after_digits | 32) == 'e') {
        end = read_decimal_float(p, at);
    } else {
        end = read_digits(p, at, at[0] == '0' ? 8 : 10);
    }
    p->token.is_unsigned = *end == 'U' || p->token.bits > INT64_MAX;
    end += *end == 'U';
    if (is_word_character(*end))
        parser_fail(p, "'%.*s' is not a number", (int)(end - at + 1), at);
    return end;
}

void lexer_advance(struct parser *p)
{
    struct token *token = &p->token;
    p->previous_end = p->next;
    const char *start = skip_blank(p, p->next);
    const char *end = start + 1;
    token->line = p->line;
    if (start >= p->end) {
        token->kind = TOKEN_END;
        start = end = p->end;
    } else if (is_digit(*start) || (*start == '.' && is_digit(*end))) {
        end = read_number(p, start);
    } else if (is_word_character(*start) || (*start == '%' && is_word_character(*end))) {
        token->kind = TOKEN_NAME;
        end = skip_word(end);
        token->stem = (size_t)(end - start);
        while (end[0] == '.' && is_word_character(end[1]))
            end = skip_dotted_word(end);
    } else if (*start == '.' && is_word_character(*end)) {
        token->kind = TOKEN_DIRECTIVE;
        end = skip_dotted_word(start);
    } else if (*start == '"') {
        token->kind = TOKEN_STRING;
        end = skip_string(p, start);
    } else if (*start > ' ' && *start < 127) {
        token->kind = TOKEN_PUNCTUATION;
    } else {
        parser_fail(p, "byte 0x%02x cannot appear in PTX", (unsigned char)*start);
    }
    token->text = text_between(start, end);
    p->next = end;
}

/* The next of `stops` outside comments and strings. `stops` ends with the characters that start those. */
static const char *find_stop(struct parser *p, const char *at, const char *stops, const char *if_missing)
{
    for (;;) {
        at += strcspn(at, stops);
        if (at >= p->end || *at == '\0')
            fail_here(p, p->token.line, if_missing);
        if (*at == '\n') {
            p->line++;
            at++;
        } else if (*at == '"') {
            at = skip_string(p, at);
        } else if (*at == '/') {
            const char *after = skip_comment(p, at);
            at = after == at ? at + 1 : after;
        } else {
            return at;
        }
    }
}

struct text lexer_skip_braces(struct parser *p)
{
    const char *start = p->token.text.at;
    const char *at = p->next;
    for (size_t depth = 1; depth > 0; at++) {
        at = find_stop(p, at, "{}\n/\"", "this '{' is never closed");
        depth = *at == '{' ? depth + 1 : depth - 1;
    }
    p->next = at;
    lexer_advance(p);
    return text_between(start, at);
}

struct text lexer_skip_initializer(struct parser *p, uint64_t *elements)
{
    const char *start = p->next;
    const char *at = start;
    *elements = 1;
    for (size_t depth = 0;; at++) {
        at = find_stop(p, at, "{},;\n/\"", "this initializer never ends");
        if (*at == ';' || (*at != '{' && depth == 0))
            break;
        if (*at == ',')
            *elements += depth == 1;
        else
            depth = *at == '{' ? depth + 1 : depth - 1;
    }
    p->next = at;
    lexer_advance(p);
    return text_between(start, at);
}

void lexer_skip_line(struct parser *p)
{
    p->next = strchrnul(p->next, '\n');
    lexer_advance(p);
}

void lexer_expect(struct parser *p, char punctuation)
{
    if (!lexer_accept(p, punctuation))
        parser_expected(p, (char[]){'\'', punctuation, '\'', '\0'});
}

struct text lexer_expect_name(struct parser *p)
{
    struct text name = p->token.text;
    if (p->token.kind != TOKEN_NAME || p->token.stem != name.length)
        parser_expected(p, "a name");
    lexer_advance(p);
    return name;
}

uint32_t lexer_expect_count(struct parser *p)
{
    uint64_t count = p->token.bits;
    if (p->token.kind != TOKEN_INTEGER || count > UINT32_MAX)
        parser_expected(p, "a whole number below 2^32");
    lexer_advance(p);
    return (uint32_t)count;
}
