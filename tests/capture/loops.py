"""Kinds of Python state. Each function here makes a `step(x)`, and perhaps a `change(n)` for between calls.

Without a `change`, the step moves its own state. A third result, if any, shows the state afterwards.
"""

import argparse
import array
import collections
import contextvars
import copy
import ctypes
import dataclasses
import enum
import functools
import io
import itertools
import logging
import operator
import os
import queue
import random
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import numpy.random as npr

import wgtensor as wg
from wgtensor import nn, optim

#: These replay again once their state has stopped changing.
WATCHED = {}
#: These can never replay.
MOVING = {}
SCALE = 1.0
COUNT = 0


def watched(make):
    WATCHED[make.__name__] = make


def moving(make):
    MOVING[make.__name__] = make


def setter(holder, name):
    return lambda n: setattr(holder, name, n)


@watched
def closure():
    by = 1.0

    def change(n):
        nonlocal by
        by = n

    return lambda x: x * by, change


@watched
def global_variable():
    globals()["SCALE"] = 1.0
    return lambda x: x * SCALE, lambda n: globals().update(SCALE=n)


@watched
def helpers_parameter():
    def penalty(x, cfg):
        return x * cfg.beta

    args = argparse.Namespace(beta=1.0)
    return lambda x: penalty(x, args), setter(args, "beta")


@watched
def dict_by_two_routes():
    w, k = {"a": 1.0, "b": 1.0}, "b"
    return lambda x: x * w["a"] * w[k], functools.partial(w.__setitem__, "b")


@watched
def far_item_of_a_list():
    items = [1.0] * 1000
    return lambda x: x * items[900], functools.partial(items.__setitem__, 900)


@watched
def item_that_moves_between_lists():
    left, right = [1.0] * 20, []
    pair = left, right
    return lambda x: x * len(pair[0]), lambda n: right.insert(0, left.pop())


@watched
def deque():
    recent = collections.deque([1.0], maxlen=2)
    return lambda x: x * sum(recent), recent.append


@watched
def set_members():
    members = {1.0}
    return lambda x: x * max(members), members.add


@watched
def order_of_keys():
    table = collections.OrderedDict.fromkeys([1.0, 2.0, 3.0], 0)
    return lambda x: x * next(iter(table)), lambda n: table.move_to_end(next(iter(table)))


@watched
def user_dict():
    table = collections.ChainMap({}, collections.UserDict(by=1.0))
    return lambda x: x * table["by"], functools.partial(table.maps[1].__setitem__, "by")


@watched
def class_attribute():
    class Base:
        by = 1.0

    thing = type("Thing", (Base,), {})()
    return lambda x: x * thing.by, setter(Base, "by")


@watched
def attribute_that_appears():
    options = types.SimpleNamespace()
    return lambda x: x * getattr(options, "by", 1.0), setter(options, "by")


@watched
def computed_attribute_name():
    options, number = types.SimpleNamespace(by1=1.0), 1
    return lambda x: x * getattr(options, f"by{number}"), setter(options, "by1")


@watched
def attrgetter():
    options, get = types.SimpleNamespace(by=1.0), operator.attrgetter("by")
    return lambda x: x * get(options), setter(options, "by")


@watched
def positional_pattern():
    kind = dataclasses.make_dataclass("Options", ["by"])
    options = kind(1.0)

    def step(x):
        match options:
            case kind(value):
                return x * value

    return step, setter(options, "by")


@watched
def property_over_slots():
    class Thing:
        __slots__ = ("_by",)
        by = property(lambda self: self._by * 2)

    thing = Thing()
    thing._by = 1.0
    return lambda x: x * thing.by, setter(thing, "_by")


@watched
def copied_dataclass():
    options = dataclasses.make_dataclass("Options", [("by", float)])(1.0)
    return lambda x: x * dataclasses.astuple(copy.deepcopy(options))[0], setter(options, "by")


@watched
def module_imported_inside():
    module = sys.modules["settings_for_capture"] = types.ModuleType("settings_for_capture")
    module.by = 1.0

    def step(x):
        from settings_for_capture import by

        return x * by

    return step, setter(module, "by")


@watched
def code_with_no_source():
    scope = {"by": 1.0}
    exec("def step(x):\n    return x * by", scope)
    return scope["step"], functools.partial(scope.__setitem__, "by")


@watched
def default_argument():
    def step(x, *, by=1.0):
        return x * by

    return step, lambda n: step.__kwdefaults__.update(by=n)


@watched
def partial_keywords():
    step = functools.partial(lambda x, by: x * by, by=1.0)
    return step, lambda n: step.keywords.update(by=n)


@watched
def function_attribute():
    def step(x):
        return x * step.by

    step.by = 1.0
    return step, setter(step, "by")


@watched
def patched_method():
    class Thing:
        def __call__(self, x):
            return x

    return Thing(), lambda n: setattr(Thing, "__call__", lambda self, x: x * n)


@watched
def changed_class():
    kinds = [type("Thing", (), {"by": float(n)}) for n in range(20)]
    thing = kinds[1]()
    return lambda x: x * thing.by, lambda n: setattr(thing, "__class__", kinds[int(n)])


@watched
def enum_member():
    phase = enum.Enum("Phase", [f"P{n}" for n in range(20)])
    holder = [phase(1)]
    return lambda x: x * holder[0].value, lambda n: holder.__setitem__(0, phase(int(n)))


@watched
def cached_object():
    config = functools.cache(lambda: {"by": 1.0})
    return lambda x: x * config()["by"], lambda n: config().update(by=n)


@watched
def weak_reference():
    thing = argparse.Namespace(by=1.0)
    reference, proxy = weakref.ref(thing), weakref.proxy(thing)
    return lambda x: x * reference().by * proxy.by, setter(thing, "by")


@watched
def context_variable():
    by = contextvars.ContextVar("by", default=1.0)
    return lambda x: x * by.get(), by.set


@watched
def thread_local():
    local = threading.local()
    local.by = 1.0
    return lambda x: x * local.by, setter(local, "by")


@watched
def environment():
    os.environ["CAPTURE_TEST_SCALE"] = "1"
    return lambda x: x * float(os.getenv("CAPTURE_TEST_SCALE")), lambda n: os.environ.update(CAPTURE_TEST_SCALE=str(n))


@watched
def small_array():
    values = np.ones(1000)
    return lambda x: x * float(np.mean(values)), functools.partial(values.__setitem__, 777)


@watched
def buffers():
    values = array.array("d", [1.0])
    return lambda x: x * values[0], functools.partial(values.__setitem__, 0)


@watched
def rebound_tensor():
    holder = types.SimpleNamespace(by=wg.ones(1))
    return lambda x: x * holder.by, lambda n: setattr(holder, "by", wg.full(1, n))


@watched
def attribute_of_a_parameter():
    weight = nn.Parameter([1.0], requires_grad=False)
    weight.by = 1.0
    return lambda x: x * weight * weight.by, setter(weight, "by")


@watched
def state_of_a_hook():
    weight, options = nn.Parameter([1.0]), {"by": 1.0}
    weight.register_hook(lambda gradient: gradient * options["by"])

    def step(x):
        weight.grad = None
        (weight * x).sum().backward()
        return weight.grad * x

    return step, lambda n: options.update(by=n)


@watched
def state_of_a_custom_backward():
    class Scaled(wg.Function):
        by = 1.0
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, gradient: gradient * Scaled.by)

    def step(x):
        leaf = x.detach().requires_grad_()
        Scaled.apply(leaf).sum().backward()
        return leaf.grad

    return step, setter(Scaled, "by")


def schedule():
    optimizer = optim.SGD([nn.Parameter([0.0])], lr=1.0)
    return optim.lr_scheduler.ExponentialLR(optimizer, 0.5)


@watched
def rate_of_a_schedule():
    sched = schedule()
    return lambda x: x * sched.get_last_lr()[0], lambda n: sched.step()


@watched
def rate_in_a_copied_group():
    (group,) = schedule().optimizer.param_groups
    return lambda x: x * {**group}["lr"], lambda n: group.update(lr=n)


@moving
def schedule_stepped_then_read():
    sched = schedule()
    return (lambda x: (sched.step(), x * sched.get_last_lr()[0])[1]), None


@moving
def schedule_read_then_stepped():
    sched = schedule()
    return (lambda x: (x * sched.last_epoch, sched.step())[0]), None


@moving
def optimiser_made_inside():
    weight = nn.Parameter([1.0])

    def step(x):
        weight.grad = x * 1
        optim.SGD([weight], lr=0.5, momentum=0.5).step()
        return weight.detach() * 1

    return step, None


@moving
def schedule_made_inside():
    weight = nn.Parameter([1.0])
    optimizer = optim.SGD([weight], lr=1.0)

    def step(x):
        weight.grad, optimizer.param_groups[0]["lr"] = x * 1, 1.0
        optim.lr_scheduler.LambdaLR(optimizer, lambda n: 0.5**n).step()
        optimizer.step()
        return weight.detach() * 1

    return step, None


@moving
def large_array():
    values = np.ones(1 << 20)
    return lambda x: x * float(values[12345]), functools.partial(values.__setitem__, 12345)


@moving
def long_list():
    values = [1.0] * 200_000
    return lambda x: x * values[-7], functools.partial(values.__setitem__, -7)


@moving
def foreign_memory():
    value = ctypes.c_double(1.0)
    return lambda x: x * value.value, setter(value, "value")


@moving
def sum_and_count():
    total, n = 0.0, 0

    def step(x):
        nonlocal total, n
        total += x.sum()
        n += 1
        return x

    return step, None, lambda: (total / n).item()


@moving
def rebound_state():
    state = [wg.ones(1)]

    def step(x):
        state[0] = state[0] * 0.5 + x
        return state[0]

    return step, None


@moving
def global_counter():
    globals()["COUNT"] = 0

    def step(x):
        global COUNT
        COUNT += 1
        return x

    return step, None, lambda: COUNT


@moving
def log_of_tensors():
    log = []
    append = log.append
    return lambda x: append(x * 2) or append(x) or x, None, lambda: [each.tolist() for each in log]


@moving
def log_that_the_loop_empties():
    log, taken = [], []
    return lambda x: log.append(1) or x, lambda n: (taken.append(len(log)), log.clear()), lambda: taken


@moving
def printing():
    out = io.StringIO()
    return lambda x: print(x * 2, file=out) or x, None, out.getvalue


@moving
def logger():
    out, log = io.StringIO(), logging.Logger("capture")
    log.addHandler(logging.StreamHandler(out))
    return lambda x: log.warning("a step") or x, None, out.getvalue


@moving
def sliced_iterator():
    batches = iter(range(1000))
    return lambda x: x * sum(itertools.islice(batches, 2)), None


@moving
def generator():
    numbers = (n * n for n in itertools.count())

    def step(x):
        for number in numbers:
            return x * number

    return step, None


@moving
def augmenting_data_set():
    class Data:
        def __getitem__(self, index):
            return npr.normal(size=1)

    npr.seed(0)
    data = Data()
    return lambda x: x * data[0], None


@moving
def numpy_generator():
    draw = np.random.default_rng(0).random
    return lambda x: x * draw(), None


@moving
def python_generator():
    random.seed(0)
    return lambda x: x * random.gauss(), None


@moving
def draw_that_rarely_matters():
    source = random.Random(0)
    return lambda x: x * 2 if source.random() < 0.3 else x, None


@moving
def queue_from_a_thread():
    batches = queue.Queue(1)
    threading.Thread(target=lambda: [batches.put(wg.full(1, n) + 1) for n in range(99)], daemon=True).start()
    return lambda x: x * batches.get(timeout=60), None


@moving
def work_in_a_thread():
    def step(x):
        doubled = x * 2
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: doubled + 1).result(timeout=60)

    return step, None
