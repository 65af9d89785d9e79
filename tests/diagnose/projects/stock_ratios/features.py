import pandas as pd

RATIO_COLUMNS = ["margin", "turnover", "leverage", "coverage"]


def load_tables(data_dir):
    prices = pd.read_csv(f"{data_dir}/prices.csv")
    filings = pd.read_csv(f"{data_dir}/filings.csv")
    return prices, filings


def add_ratios(filings):
    out = filings[["day", "tic"]].copy()
    out["margin"] = filings["net_income"] / filings["revenue"]
    out["turnover"] = filings["revenue"] / filings["assets"]
    out["leverage"] = filings["debt"] / filings["assets"]
    out["coverage"] = filings["net_income"] / filings["interest"]  # origin # fix
    return out


def build_frame(data_dir):
    prices, filings = load_tables(data_dir)
    df = prices.merge(add_ratios(filings), on=["day", "tic"], how="left")
    df = df.sort_values(["tic", "day"])
    df[RATIO_COLUMNS] = df.groupby("tic")[RATIO_COLUMNS].ffill()  # fix
    df = df.dropna()  # fix
    return df.sort_values(["day", "tic"]).reset_index(drop=True)
