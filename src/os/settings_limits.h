/* The device's capacities by name, as `--limit` lowers them. */
#pragma once

#include "os/settings.h"

void limits_init(struct limits *limits);

/* Applies "NAME=VALUE,NAME=VALUE". Fails with -EINVAL and a cause. */
int limits_parse(struct limits *limits, const char *text);

/* The name of limit number `index`, or NULL past the last. */
const char *limit_name(size_t index);

/* Adds the features of a list, such as "atomics,srq", to settings->without. */
int features_parse(struct settings *settings, const char *text);

/* Takes away what depends on those, limits included. */
void features_settle(struct settings *settings);

/* -EOPNOTSUPP, with a cause, if the feature has been taken away. */
int feature_require(const struct settings *settings, enum feature feature);
