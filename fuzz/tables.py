"""Fuzzes delimited text, from bytes to a cohort. The first byte selects the options of `read`."""

from pathlib import Path

import hdsr_core

READ_OPTIONS = [
    {},
    {"subject": "id", "time": "t"},
    {"missing": ["-99", "x"], "decimal": ","},
    {"pivot": "item"},
    {"axes": "time,subjects"},
    {"time": ["day", "beep"], "inputs": "time-of-day"},
    {"dt": 0.5, "gap": 3},
    {"inputs": "u", "labels": "group"},
]
SEEDS = [
    "0id,t,x,y\na,0,1,2\na,1,2,3\na,2,4,1\nb,0,1,NA\nb,1,3,2\n",
    "0subject,time,x\n1,2020-03-01 08:00+01:00,1\n1,2020-03-01 09:00+01:00,2\n1,2020-03-02 08:00+01:00,4\n",
    "0id,date,time,x\n1,13/01/2020,08:00,1\n1,13/01/2020,09:30,2\n1,14/01/2020,08:10,5\n",
    "0id,x_1,x_2,x_3,y_1,y_2,y_3\na,1,2,3,4,5,6\nb,2,3,1,1,5,2\n",
    "0id,year,month,day,hour,x\n1,2020,1,31,8,1\n1,2020,1,31,20,2\n1,2020,2,1,8,4\n1,2020,2,1,20,3\n",
    "0id,date,x\n1,2020-01-31,1\n1,2020-02-01,2\n1,2020-02-03,4\n",
    "0A title\n\n1 2\n3 4.5\n2 1\n",
    "1id\ttrial\tt\tx\n1\t1\t0.1\t5\n1\t1\t0.2\t3\n1\t2\t0.1\t4\n1\t2\t0.2\t9999\n",
    "2id;t;x\n007;1;1,5\n007;2;-99\n007;3;2,5\n007;4;x\n",
    "3id,t,item,value\na,1,x,1\na,1,y,2\na,2,x,3\na,2,y,1\n",
    "4t,a,b\n0,1,2\n1,3,1\n2,2,2\n",
    "5id,day,beep,x\n1,1,1,3\n1,1,2,4\n1,2,1,1\n1,2,3,2\n",
    "6t,x\n0,1\n0.5,2\n9,3\n9.5,1\n",
    "7id,t,x,u,group\na,1,1,on,ill\na,2,3,off,ill\nb,1,2,on,well\nb,2,1,,well\n",
]
TOKENS = ["id", "subject", "trial", "time", "day", "beep", "date", "item", "value", "input:", "_lower", "total", "NA"]
TOKENS += ["year", "month", "hour", "minute", "second", "Jan"]
TOKENS += [
    "inf",
    "1e308",
    "1e-320",
    "9" * 20,
    "-99",
    "true",
    "2020-01-01",
    "9999-12-31",
    "24:00",
    "Z",
    " PM",
    '"',
    "\r",
]


def run_input(data: bytes) -> None:
    """Read `data[1:]` as a CSV file, and convert the cohort to a DataFrame."""
    Path("table.csv").write_bytes(data[1:])
    hdsr_core.read("table.csv", **READ_OPTIONS[sum(data[:1]) % len(READ_OPTIONS)]).to_frame()
