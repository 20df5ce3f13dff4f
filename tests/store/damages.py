"""Every way in which one Redis key may be damaged, by the key's type. Each takes a redis-py client and the key."""


def garbled(value):
    """Return a value that is still plausible: its middle digit, or else its middle byte, is changed."""
    digits = [place for place, byte in enumerate(value) if chr(byte).isdigit()]
    place = digits[len(digits) // 2] if 2 * len(digits) > len(value) or value[:1] == b"{" else len(value) // 2
    return value[:place] + bytes([value[place] ^ 1]) + value[place + 1 :]


def retype(client, key):
    was_string = client.type(key) == b"string"
    client.delete(key)
    client.rpush(key, "x") if was_string else client.set(key, "x")


def of_field(field):
    return {
        "missing": lambda client, key: client.hdel(key, field),
        "garbled": lambda client, key: client.hset(key, field, garbled(client.hget(key, field))),
        "nonsense": lambda client, key: client.hset(key, field, b"\xff nonsense"),
    }


def of_hash(client, key):
    field, value = max(client.hgetall(key).items())
    renamed = lambda client, key: client.hdel(key, field) and client.hset(key, garbled(field), value)  # noqa: E731
    return of_field(field) | {"renamed": renamed}


def of_list(client, key):
    return {
        "missing": lambda client, key: client.rpop(key),
        "garbled": lambda client, key: client.lset(key, -1, garbled(client.lindex(key, -1))),
        "nonsense": lambda client, key: client.lset(key, -1, b"\xff nonsense"),
    }


def of_sorted_set(client, key):
    member, score = client.zrange(key, -1, -1, withscores=True)[0]
    return {
        "missing": lambda client, key: client.zrem(key, member),
        "renamed": lambda client, key: client.zrem(key, member) and client.zadd(key, {garbled(member): score}),
        "nonsense": lambda client, key: client.zadd(key, {member: float("inf")}),
    }


def of_stream(client, key):
    entries = client.xrange(key)

    def rewritten(edit):
        def damage(client, key):
            client.delete(key)
            for id, fields in entries:
                client.xadd(key, edit(fields) if id == entries[-1][0] else fields, id)

        return damage

    damages = {
        "emptied": lambda client, key: client.xtrim(key, 0, approximate=False),
        "missing": lambda client, key: client.xdel(key, entries[-1][0]),
        "extra": lambda client, key: client.xadd(key, {"a": "b"}, f"{2**52}-0"),
    }
    if b"delta" in entries[-1][1]:
        damages["gap"] = lambda client, key: client.xdel(key, entries[-2][0])
        damages["garbled"] = rewritten(lambda fields: fields | {b"delta": garbled(fields[b"delta"])})
        damages["nonsense"] = rewritten(lambda fields: {"a": "b"})
    return damages


def of_string(client, key):
    return {
        "emptied": lambda client, key: client.set(key, ""),
        "missing": lambda client, key: client.set(key, client.get(key)[:-5]),
        "garbled": lambda client, key: client.set(key, garbled(client.get(key))),
    }


def damages_of(client, key):
    by_type = {b"hash": of_hash, b"list": of_list, b"zset": of_sorted_set, b"stream": of_stream, b"string": of_string}
    whole = {"deleted": lambda client, key: client.delete(key), "of the wrong type": retype}
    return whole | by_type[client.type(key)](client, key)
