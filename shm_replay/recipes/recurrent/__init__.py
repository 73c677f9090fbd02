"""Recurrent multi-agent episodes in the layout of QMIX and MADDPG. One row of an ordinary buffer is one episode."""
