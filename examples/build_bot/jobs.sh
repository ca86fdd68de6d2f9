# The jobs that the bot may run. They write only to $BUILD_DIR.
set -eu
mkdir -p "$BUILD_DIR"

case "$1" in
package)
    tar -czf "$BUILD_DIR/bot.tar.gz" build_tools.py jobs.sh turnkeeper.toml
    echo "packed $(tar -tzf "$BUILD_DIR/bot.tar.gz" | grep -c '') files"
    ;;
watch)
    # As awkward as a real file watcher: a grandchild that ignores SIGTERM and never ends.
    (trap '' TERM; while :; do date > "$BUILD_DIR/heartbeat"; sleep 1; done) &
    echo $! > "$BUILD_DIR/watcher.pid"
    wait
    ;;
esac
