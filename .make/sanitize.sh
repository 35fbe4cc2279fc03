# shellcheck shell=bash disable=SC2034,SC2154
# What .make/test does under SANITIZE. The sanitizers write their reports to files, so that one fails its spec file
# whichever process made it, and whatever became of that process's status and output.

# LuaJIT opens sanitized libraries, so it needs their runtimes from its start, while its children do not.
wrap_luajit() {
    local runtimes
    runtimes=$(ldd "$build/bin/neutrino" | awk '/lib[a-z]+san\.so/ { printf "%s ", $3 }')
    cat >"$build/spec/luajit" <<END
#!/bin/sh
LD_PRELOAD='$runtimes' exec '$(command -v luajit)' -l spec.support.sanitized_luajit "\$@"
END
    chmod +x "$build/spec/luajit"
}

prepare_sanitized_run() {
    wrap_luajit
    # gcc 12's runtimes crash now and then where the kernel randomises addresses with more than 28 bits.
    if setarch -R true 2>/dev/null; then launcher=(setarch -R); fi
}

# Sends the reports of every process that is started from now on into a folder.
collect_reports() {
    local common="log_path='$1/report':halt_on_error=1:allocator_may_return_null=1"
    # gcc 12's runtimes misread thread-local blocks at some addresses, and then crash in the leak check.
    common+=:intercept_tls_get_addr=0
    mkdir -p "$1"
    export ASAN_OPTIONS="$common:verify_asan_link_order=0:detect_stack_use_after_return=1:handle_sigill=1"
    export LSAN_OPTIONS="suppressions='$root/spec/support/leaks.supp':print_suppressions=0"
    # Beside gcc's AddressSanitizer only the summary line reaches the file, and the rest goes to stderr.
    export UBSAN_OPTIONS="$common:print_stacktrace=1:print_summary=1:report_error_type=1"
    export TSAN_OPTIONS="$common:atexit_sleep_ms=0:second_deadlock_stack=1:suppressions='$root/spec/support/races.supp'"
}

# count_reports FOLDER LOG: if the folder has any, adds them to the log as one more failure, and fails.
count_reports() {
    local reports
    # Specs ask for too much memory on purpose.
    reports=$(find "$1" -type f -exec grep -hv 'WARNING: [A-Za-z]*Sanitizer failed to allocate' {} + || true)
    [[ $reports ]] || return 0
    add_failure "$2" "a sanitizer reported, in $1" "$reports"
    return 1
}
