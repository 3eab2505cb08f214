/* softhca top: shows the processes of a fabric and their QPs. */
#include <curses.h>
#include <locale.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/number.h"
#include "cli/audience.h"
#include "cli/top_sample.h"
#include "os/system.h"

enum {
    OPTION_ONCE = OPTION_OWN,
    OPTION_JSON,
    OPTION_INTERVAL,
};

struct top {
    struct audience audience;
    bool once, json;
    uint64_t interval; /* In milliseconds. */
    struct sample *earlier, *latest;
    int scrolled; /* Lines above the screen. */
};

static bool resample(struct top *top)
{
    sample_free(top->earlier);
    top->earlier = top->latest;
    top->latest = sample_take(&top->audience, top->earlier);
    return top->latest;
}

/* Rates take two samples, so the first is not printed. */
static bool print_samples(struct top *top)
{
    do {
        poll(NULL, 0, (int)top->interval);
        if (!resample(top))
            return false;
        (top->json ? sample_print_json : sample_print_table)(top->latest, stdout);
    } while (!top->once && fflush(stdout) == 0);
    return true;
}

/* A line that is wider than the screen takes several rows. */
static const char *next_row(const char *row)
{
    size_t length = strcspn(row, "\n");
    return length > (size_t)COLS ? row + COLS : row + length + 1;
}

static void draw(struct top *top, const char *table)
{
    int count = 0;
    for (const char *row = table; *row; row = next_row(row))
        count++;
    if (top->scrolled > count - LINES)
        top->scrolled = count - LINES;
    if (top->scrolled < 0)
        top->scrolled = 0;
    erase();
    const char *row = table;
    for (int y = -top->scrolled; *row && y < LINES; y++, row = next_row(row)) {
        if (y < 0)
            continue;
        if (row == table || row[-1] == '\n')
            attrset(*row == ' ' ? A_NORMAL : A_BOLD);
        mvaddnstr(y, 0, row, (int)min_u64(strcspn(row, "\n"), (uint64_t)COLS));
    }
    refresh();
}

static int lines_scrolled_by(int key)
{
    return key == KEY_DOWN    ? 1
           : key == KEY_UP    ? -1
           : key == KEY_NPAGE ? LINES
           : key == KEY_PPAGE ? -LINES
                              : 0;
}

/* Shows the latest sample for one interval. Returns false when the user has had enough. */
static bool show(struct top *top)
{
    char *table;
    size_t size;
    FILE *stream = open_memstream(&table, &size);
    if (!stream)
        return false;
    sample_print_table(top->latest, stream);
    fclose(stream);
    int key = ERR;
    uint64_t end = system_now() + top->interval * MILLISECOND;
    for (uint64_t now; key != 'q' && (now = system_now()) < end;) {
        draw(top, table);
        timeout((int)((end - now) / MILLISECOND) + 1);
        key = getch();
        top->scrolled += lines_scrolled_by(key);
    }
    free(table);
    return key != 'q';
}

static bool show_samples(struct top *top, SCREEN *screen)
{
    cbreak();
    noecho();
    keypad(stdscr, true);
    curs_set(0);
    while (show(top) && resample(top))
        continue;
    endwin();
    delscreen(screen);
    return top->latest;
}

static int watch(struct top *top)
{
    bool interactive = !top->once && !top->json && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
    bool sampled = resample(top);
    setlocale(LC_CTYPE, "");
    SCREEN *screen = sampled && interactive ? newterm(NULL, stdout, stdin) : NULL;
    sampled = sampled && (screen ? show_samples(top, screen) : print_samples(top));
    sample_free(top->earlier);
    sample_free(top->latest);
    return sampled ? EXIT_SUCCESS : fail(EXIT_FAILURE);
}

static int top_main(const struct command *command, int argc, char **argv)
{
    static const struct option options[] = {
        AUDIENCE_OPTIONS,
        {"once", no_argument, NULL, OPTION_ONCE},
        {"json", no_argument, NULL, OPTION_JSON},
        {"interval", required_argument, NULL, OPTION_INTERVAL},
        {0},
    };
    struct top top = {.audience.client.question.kind = QUESTION_SNAPSHOT, .interval = 1000};
    int option;
    while ((option = audience_next_option(&top.audience, command, argc, argv, options)) >=
           OPTION_OWN) {
        top.once |= option == OPTION_ONCE;
        top.json |= option == OPTION_JSON;
        if (option == OPTION_INTERVAL &&
            number_parse(optarg, strlen(optarg), 1, 3600000, &top.interval)) {
            complain("--interval: %s", cause_text());
            return EXIT_USAGE;
        }
    }
    if (option == OPTION_HELP) {
        audience_print_help(command);
        puts("  --interval MS  milliseconds between samples (default 1000)\n"
             "  --once         print one sample, and exit\n"
             "  --json         print each sample as a line of JSON\n\n"
             "On a terminal, the arrow and page keys scroll, and q quits.");
        return EXIT_SUCCESS;
    }
    if (option == OPTION_END && optind < argc)
        cause_set("top takes only options, not \"%s\"", argv[optind]);
    return option == OPTION_WRONG || optind < argc ? fail(EXIT_USAGE) : watch(&top);
}

const struct command top_command = {
    .name = "top",
    .arguments = "[OPTION...]",
    .summary = "Show the running programs, with their QPs, rates and errors",
    .main = top_main,
};
