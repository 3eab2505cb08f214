/* Memory of the test's own making, registered at one side and reached from the other. */
#pragma once

#include "harness.h"

uint8_t *map_anonymous(void *address, size_t length, int flags);

/* Registers memory with every right. Only in the side's own process. */
struct ibv_mr *pin(struct side *side, void *bytes, size_t length);

/* A WRITE and a READ of the pattern of fill(), by way of the start of `from`'s memory. */
void write_pattern(struct side *from, uint32_t rkey, const void *address, uint32_t length,
                   uint32_t seed);
void expect_pattern(struct side *from, uint32_t rkey, const void *address, uint32_t length,
                    uint32_t seed);

void expect_all(const volatile uint8_t *bytes, size_t length, uint8_t value);
