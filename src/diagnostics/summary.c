/* The text of --summary. */
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "base/quantity.h"
#include "base/text.h"
#include "diagnostics/journal.h"
#include "os/output.h"

/* It is written whole, so that the summaries of processes do not mix. */
struct page {
    char text[1536];
};

static PRINTF_LIKE(2) void put(struct page *page, const char *format, ...)
{
    size_t used = strlen(page->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(page->text + used, sizeof(page->text) - used, format, arguments);
    va_end(arguments);
}

/* Begins the next item of a line that is a list. */
static void separate(struct page *page)
{
    put(page, page->text[strlen(page->text) - 1] == ' ' ? "%s" : ", %s", "");
}

static void end_list(struct page *page)
{
    put(page, "%s\n", page->text[strlen(page->text) - 1] == ' ' ? "none" : "");
}

static void put_count(struct page *page, uint64_t count, const char *one, const char *many)
{
    if (count == 0)
        return;
    separate(page);
    put(page, "%" PRIu64 " %s", count, count == 1 ? one : many);
}

static void put_flow(struct page *page, const char *label, const struct flow_totals *flow)
{
    static const char *const names[JOURNAL_VERBS][2] = {
        {"SEND", "SENDs"}, {"WRITE", "WRITEs"}, {"READ", "READs"}, {"atomic", "atomics"}};
    put(page, "    %-9s ", label);
    for (int i = 0; i < JOURNAL_VERBS; i++) {
        put_count(page, flow->messages[i], names[i][0], names[i][1]);
        if (flow->messages[i])
            put(page, " (%" PRIu64 " bytes)", flow->bytes[i]);
    }
    end_list(page);
}

static void put_sizes(struct page *page, const uint64_t *sizes)
{
    put(page, "    %-9s ", "sizes");
    for (uint32_t i = 0; i < SIZE_CLASSES; i++) {
        bool last = i + 1 == SIZE_CLASSES;
        put_count(page, sizes[i], last ? "above" : "up to", last ? "above" : "up to");
        if (sizes[i])
            put(page, " %s", quantity_format_size(size_class_limit(i - last)).text);
    }
    end_list(page);
}

static void put_peaks(struct page *page, const struct journal *journal)
{
    static const char *const names[JOURNAL_OBJECTS][2] = {
        [FAULT_OBJECT_FLOW] = {"flow", "flows"},
        [FAULT_OBJECT_QP] = {"QP", "QPs"},
        [FAULT_OBJECT_AH] = {"address handle", "address handles"},
        [FAULT_OBJECT_MW] = {"window", "windows"},
        [FAULT_OBJECT_MR] = {"region", "regions"},
        [FAULT_OBJECT_SRQ] = {"SRQ", "SRQs"},
        [FAULT_OBJECT_CQ] = {"CQ", "CQs"},
        [FAULT_OBJECT_DM] = {"block of device memory", "blocks of device memory"},
        [FAULT_OBJECT_XRCD] = {"XRC domain", "XRC domains"},
        [FAULT_OBJECT_PD] = {"PD", "PDs"},
    };
    put(page, "    %-9s ", "peak");
    for (int i = 0; i < JOURNAL_OBJECTS; i++)
        put_count(page, journal->peaks[i], names[i][0], names[i][1]);
    separate(page);
    put(page, "%s registered\n", quantity_format_size(journal->peak_registered).text);
}

static void add(uint64_t *sums, const uint64_t *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] += values[i];
}

struct totals journal_sum(const struct journal *journal)
{
    struct totals sum = {0};
    for (const struct totals *share = journal->totals; share < journal->totals + LOCK_ENGINE_SLOTS;
         share++) {
        add(sum.sent.messages, share->sent.messages, JOURNAL_VERBS);
        add(sum.sent.bytes, share->sent.bytes, JOURNAL_VERBS);
        add(sum.received.messages, share->received.messages, JOURNAL_VERBS);
        add(sum.received.bytes, share->received.bytes, JOURNAL_VERBS);
        add(sum.sizes, share->sizes, SIZE_CLASSES);
        sum.errors += share->errors;
        sum.flushes += share->flushes;
        sum.retries += share->retries;
    }
    return sum;
}

void journal_summarise(const struct journal *journal)
{
    const struct totals sum = journal_sum(journal);
    struct page page = {""};
    char program[sizeof(journal->program)];
    memcpy(program, journal->program, sizeof(program));
    text_make_printable(program, sizeof(program));
    put(&page, "softhca: summary of pid %d (%s)", journal->pid, program);
    if (journal->host)
        put(&page, " on host%u", journal->host);
    put(&page, "\n");
    put_flow(&page, "sent", &sum.sent);
    put_flow(&page, "received", &sum.received);
    put_sizes(&page, sum.sizes);
    put(&page, "    %-9s ", "errors");
    put_count(&page, sum.errors, "failed completion", "failed completions");
    put_count(&page, sum.flushes, "flushed", "flushed");
    put_count(&page, sum.retries, "retry", "retries");
    end_list(&page);
    put_peaks(&page, journal);
    output_to_stderr(page.text);
}
