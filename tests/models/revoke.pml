/* Revoking a key that a peer may be copying under (transport/local/grants.c, direct_copy.c).
 *
 * The borrower may be stopped, for a while or for good, at any step outside the kernel; dying is being
 * stopped for good. The lender always finishes, and no byte lands after it has.
 *
 *   BROKEN   leaves the guard page open, which must let a byte land */

#define COPIES 2

byte epoch;
bool borrowing, in_kernel, stopped, guard_open = true, revoked;

active proctype borrower() provided (!stopped)
{
    byte copies;
end_start:
    do
    :: copies == COPIES -> break
    :: else ->
end_announce:
        atomic { copies++; borrowing = true };
end_look:
        if
        :: epoch == 0 ->
end_call:   in_kernel = true;
            if
            :: guard_open -> assert(!revoked)
            :: else
            fi;
            in_kernel = false
        :: else
        fi;
end_leave:
        borrowing = false
    od;
end_exit:
    skip
}

active proctype debugger()
{
end:
    do
    :: atomic { !stopped && !in_kernel -> stopped = true }
    :: stopped -> stopped = false
    :: break
    od
}

active proctype lender()
{
    epoch++;
    if
    :: !borrowing
    :: true -> /* Its patience has run out. */
#ifndef BROKEN
        guard_open = false;
#endif
        !borrowing || stopped
    fi;
    revoked = true
}
