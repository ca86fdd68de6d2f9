"""Waits for what other processes do to files and to the process table, which has no events."""

import asyncio

import psutil


async def until(condition):
    async with asyncio.timeout(60):
        while not (value := condition()):
            await asyncio.sleep(0.02)
    return value


async def pid_in(path):
    return int(await until(lambda: path.exists() and path.read_text().strip()))


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
